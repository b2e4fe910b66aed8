package cluster

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// find merges the shards' answers by time. Each has a connection of its own, so that none need be held
// in memory while another is behind.
func (y *relay) find(ctx context.Context, r *engine.Request, local func() error) error {
	c := y.cluster
	t, err := r.Topic()
	if err != nil {
		return local()
	}
	shards := shardsOf(t.Definition())
	if len(shards) == 1 && c.leads(shards[0]) {
		return local()
	}
	o := r.Operands()
	out := r.NewOutput(&o)
	if err := o.Err(); err != nil {
		return err
	}
	request := withOption(withOption(*r.Frame, "format", "batch"), "max", strconv.Itoa(out.MaxCount))
	request.Tag = 1
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var sources []*shardMatches
	for _, shard := range shards {
		source := new(shardMatches)
		if err := c.persist(ctx, t.Name, func() error { return source.start(ctx, c, shard, request.Append(nil)) }); err != nil {
			return err
		}
		sources = append(sources, source)
	}
	for !out.Full() {
		if sources = slices.DeleteFunc(sources, func(s *shardMatches) bool { return s.batch == nil }); len(sources) == 0 {
			break
		}
		oldest := slices.MinFunc(sources, func(a, b *shardMatches) int { return cmp.Compare(a.batch.Time(), b.batch.Time()) })
		p, err := t.Partition(oldest.partition)
		if err == nil {
			err = out.Add(p, oldest.batch)
		}
		if err == nil && !out.Full() {
			err = oldest.advance()
		}
		if err != nil {
			return err
		}
	}
	r.OK = r.OK.Uint("count", uint64(out.Count))
	return nil
}

// shardMatches is one shard's answer to FIND.
type shardMatches struct {
	peer      *peer
	partition int
	batch     protocol.Batch // nil at the end
	rest      []byte
}

func (s *shardMatches) start(ctx context.Context, c *Cluster, shard string, request []byte) (err error) {
	address := c.Brokers()[shard].Master
	if address == "" {
		return errNoMaster(shard)
	}
	if s.peer, err = c.dial(ctx, address); err != nil {
		return protocol.AsError(err, protocol.Unavailable)
	}
	watched, _ := c.whileMaster(ctx, shard, address) // it ends with ctx
	c.keepAlive(watched, s.peer)
	if err = s.peer.write(request); err == nil {
		err = s.advance()
	}
	if err != nil {
		s.peer.close()
		return protocol.AsError(err, protocol.Unavailable)
	}
	return nil
}

func (s *shardMatches) advance() error {
	if len(s.rest) == 0 {
		f, err := s.peer.next()
		switch {
		case err != nil:
			return protocol.AsError(err, protocol.Unavailable)
		case f.Err != nil:
			return f.Err
		case f.Verb != protocol.Batches:
			s.batch = nil
			return nil
		}
		o := f.Operands()
		s.partition, s.rest = o.Partition(1), f.Payload
	}
	b, ok := protocol.FirstBatch(s.rest)
	if !ok || !b.BodyIntact() {
		return protocol.Unavailable.Errorf("another broker's answer was damaged on the way; try again")
	}
	s.batch, s.rest = b, s.rest[len(b):]
	return nil
}
