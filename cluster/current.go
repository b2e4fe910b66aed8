package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/protocol"
)

// currency is shard.Plan.CurrentUntil for readers, who take no lock.
type currency struct {
	until  atomic.Int64 // on Cluster.now
	giveUp atomic.Int64 // when a master's doubt has lasted too long to wait out; 0 for any other broker
	// applying counts the steps that have committed what the master inherited, and have yet to tell the logs.
	applying atomic.Int32
}

var errInDoubt = protocol.Unavailable.Errorf("this broker cannot tell just now where the partition ends, as it does not hear its replicas; try again")

// note takes in a plan. A doubt that can be resolved is within lag, by when a silent replica is dropped.
func (cu *currency) note(plan shard.Plan, now, lag time.Duration) {
	cu.until.Store(int64(plan.CurrentUntil))
	if plan.Role != shard.Lead {
		cu.giveUp.Store(0)
	} else if now < plan.CurrentUntil || cu.giveUp.Load() == 0 {
		cu.giveUp.Store(int64(now + lag))
	}
}

// AwaitCurrent implements engine.Cluster.
func (c *Cluster) AwaitCurrent(ctx context.Context, afresh bool) (err error) {
	cu, needed := &c.currency, c.now()
	if afresh {
		needed += c.lag()
	}
	gaveUp := c.planChanged.Wait(ctx, func() bool {
		switch giveUp := time.Duration(cu.giveUp.Load()); {
		case time.Duration(cu.until.Load()) > needed && cu.applying.Load() == 0:
		case giveUp == 0:
			err = errDeposed
		case c.now() > giveUp:
			err = errInDoubt
		default:
			return false
		}
		return true
	})
	if gaveUp != nil {
		return gaveUp
	}
	return err
}
