package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/imagomq/imago/engine/log"
)

// damage is a range of a log that does not read.
type damage struct {
	Log         log.ID
	First, Next uint64
}

// maxDamage bounds the ranges that are remembered. One beyond it is found again by the next read.
const maxDamage = 1024

// repairs is what a broker knows to be wrong with its logs, which keeps it from being elected. A recovery
// meets damage only once, so it is written to the folder before the recovery goes on.
type repairs struct {
	cluster *Cluster
	found   chan struct{}

	mu       sync.Mutex
	pending  []damage
	hopeless map[damage]time.Time // every other broker that is in sync lacked these too
	losses   int                  // see membership.Suspect; a count, so that a late caughtUp misses none
}

func (r *repairs) init(c *Cluster) {
	r.cluster, r.found, r.hopeless = c, make(chan struct{}, 1), map[damage]time.Time{}
	if r.pending = slices.Clone(c.folder.saved.Damage); c.folder.saved.Suspect {
		r.losses = 1
	}
}

// OnDamage is for log.Options.
func (c *Cluster) OnDamage(l *log.Log, first, next uint64) {
	const tryAgain = time.Minute
	r, d := &c.repairs, damage{l.ID(), first, next}
	r.mu.Lock()
	isNew := time.Since(r.hopeless[d]) > tryAgain && !slices.Contains(r.pending, d) && len(r.pending) < maxDamage
	if isNew {
		r.pending = append(r.pending, d)
	}
	r.mu.Unlock()
	if isNew {
		_ = r.save() // a recovery tries again in KeepDamage, and what a read has met the next will
		nudge(r.found)
	}
}

// KeepDamage is for log.Options.
func (c *Cluster) KeepDamage(unplaced bool) error {
	r := &c.repairs
	if unplaced {
		r.mu.Lock()
		r.losses++
		r.mu.Unlock()
	}
	return r.save()
}

func (r *repairs) save() error {
	err := r.cluster.folder.update(func(m *membership) {
		r.mu.Lock()
		defer r.mu.Unlock()
		m.Damage, m.Suspect = slices.Clone(r.pending), r.losses > 0
	})
	if err != nil {
		r.cluster.logger.Error("cannot record what is damaged", "error", err)
	}
	return err
}

// isDamaged is true of a broker that another should lead in place of.
func (r *repairs) isDamaged() bool {
	failed := r.cluster.broker.Store().Stats().Failed // first, as a recovery reports before it ends
	r.mu.Lock()
	defer r.mu.Unlock()
	return failed || r.losses > 0 || len(r.pending) > 0
}

func (r *repairs) pendingRanges() []damage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.pending)
}

// settle takes a range off the list, repaired or given up.
func (r *repairs) settle(d damage, repaired bool) {
	r.mu.Lock()
	r.pending = slices.DeleteFunc(r.pending, func(other damage) bool { return other == d })
	if delete(r.hopeless, d); !repaired && len(r.hopeless) < maxDamage {
		r.hopeless[d] = time.Now()
	}
	r.mu.Unlock()
	_ = r.save() // or the next start looks at it again
}

func (r *repairs) isHopeless(id log.ID, offset uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for d := range r.hopeless {
		if d.Log == id && d.First <= offset && offset < d.Next {
			return true
		}
	}
	return false
}

// caughtUp says that this broker has been sent, or as master is, all that the shard has.
func (r *repairs) caughtUp() error {
	r.mu.Lock()
	losses := r.losses
	r.mu.Unlock()
	if losses == 0 {
		return nil
	}
	if err := r.cluster.broker.Store().Sync(); err != nil {
		return err
	}
	r.mu.Lock()
	r.losses -= losses
	r.mu.Unlock()
	_ = r.save() // or it catches up again after the next start
	return nil
}
