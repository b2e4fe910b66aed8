package cluster

import (
	"context"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// get reads at the master, even if this broker is a replica, so that a client finds what it has just
// published. While that is out of reach, a replica serves what it has.
func (y *relay) get(ctx context.Context, r *engine.Request, local func() error) error {
	c, o := y.cluster, r.Operands()
	number, wait := o.Partition(1), o.Duration("wait", 0, protocol.MaxWait)
	t, err := r.Topic()
	if err != nil || o.Err() != nil || wantsBatches(r) {
		return local()
	}
	p, err := t.Partition(number)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(wait)
	return c.persist(ctx, t.Name, func() error {
		if c.leads(p.Shard) {
			return local()
		}
		return y.read(p.Shard, func(source *link) error { return pass(ctx, r, withWait(r.Frame, time.Until(deadline)), source) })
	})
}
