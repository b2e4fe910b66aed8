package cluster

import (
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// damage is a range of a log that does not read.
type damage struct {
	Log         log.ID
	First, Next uint64
}

// maxDamage bounds the ranges that are remembered. One beyond it is found again by the next read.
const maxDamage = 1024

// repairs mends damaged ranges with the copies of the shard's other brokers.
type repairs struct {
	cluster *Cluster
	wake    chan struct{}

	mu         sync.Mutex
	pending    []damage
	hopeless   map[damage]time.Time // every other broker that is in sync lacked these too
	reports    uint64               // of damage that has a place in a log
	unplaced   uint64               // how much other damage had been met by the last recovery
	recoveries uint64               // that have been looked at; the first is the one at the start
	suspect    bool
}

func (r *repairs) init(c *Cluster) {
	r.cluster, r.wake, r.hopeless = c, make(chan struct{}, 1), map[damage]time.Time{}
	r.pending, r.suspect = slices.Clone(c.folder.saved.Damage), c.folder.saved.Suspect
}

// OnDamage is for log.Options.
func (c *Cluster) OnDamage(l *log.Log, first, next uint64) {
	r, found := &c.repairs, damage{l.ID(), first, next}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reports++
	const tryAgain = time.Minute
	if time.Since(r.hopeless[found]) > tryAgain && !slices.Contains(r.pending, found) && len(r.pending) < maxDamage {
		r.pending = append(r.pending, found)
		nudge(r.wake)
	}
}

// isDamaged is true of a broker that another should lead in place of.
func (r *repairs) isDamaged() bool {
	stats := r.cluster.broker.Store().Stats()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !stats.Failed && r.recoveries <= stats.Failures {
		// Damage that a recovery could not place in a log is to the journal or the checkpoint.
		if r.recoveries = stats.Failures + 1; stats.Damage > r.reports+r.unplaced {
			r.suspect, r.unplaced = true, stats.Damage-r.reports
			nudge(r.wake)
		}
	}
	return stats.Failed || r.suspect || len(r.pending) > 0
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
	r.isDamaged() // so that a recovery just before is not noticed only after this
	r.mu.Lock()
	suspect := r.suspect
	r.mu.Unlock()
	if !suspect {
		return nil
	}
	if err := r.cluster.broker.Store().Sync(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.suspect = false
	nudge(r.wake)
	return nil
}

// record copies what is known into the folder's record.
func (r *repairs) record(m *membership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.Damage, m.Suspect = slices.Clone(r.pending), r.suspect
}

func (r *repairs) run() {
	for c := r.cluster; c.ctx.Err() == nil; {
		var known membership
		if r.record(&known); len(known.Damage) == 0 {
			select {
			case <-r.wake:
			case <-c.ctx.Done():
				return
			}
		}
		r.save()
		for _, d := range known.Damage {
			r.attempt(d)
		}
		if len(known.Damage) > 0 {
			r.save()
			pause(c.ctx, c.lag()/4)
		}
	}
}

func (r *repairs) save() {
	if err := r.cluster.folder.update(r.record); err != nil {
		r.cluster.logger.Error("cannot record what is damaged", "error", err)
	}
}

func (r *repairs) attempt(d damage) {
	c := r.cluster
	l, from, allAnswered := c.broker.Store().Find(d.Log), d.First, true
	if l != nil {
		from = max(from, l.Bounds().First)
	}
	for _, member := range c.view.Shard(c.options.Shard).InSync {
		if member == c.self || l == nil || from >= min(d.Next, l.Bounds().Written) {
			continue
		}
		var err error
		from, err = r.fetch(c.addressOf(member), l, from, d.Next)
		lacksIt := errors.Is(err, protocol.Corrupt) || errors.Is(err, protocol.OutOfRange) || errors.Is(err, log.ErrNotNext)
		allAnswered = allAnswered && (err == nil || lacksIt)
	}
	repaired := l == nil || from >= min(d.Next, l.Bounds().Written)
	if !repaired && !allAnswered {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending = slices.DeleteFunc(r.pending, func(other damage) bool { return other == d })
	if delete(r.hopeless, d); repaired {
		c.logger.Info("repaired damage from another broker", "log", d.Log.String(), "first", d.First, "next", d.Next)
	} else if c.logger.Error("no broker has a sound copy of the damage", "log", d.Log.String(), "first", from, "next", d.Next); len(r.hopeless) < maxDamage {
		r.hopeless[d] = time.Now()
	}
}

// fetch repairs from one broker as much as it can, and returns how far it got.
func (r *repairs) fetch(address string, l *log.Log, from, until uint64) (uint64, error) {
	c := r.cluster
	p, err := c.dial(c.ctx, address)
	if err != nil {
		return from, err
	}
	defer p.close()
	defer context.AfterFunc(c.ctx, p.close)()
	p.silence = c.patience()
	for err == nil && from < until {
		request := protocol.NewLine(nil, 0, protocol.Fetch).Arg(hex.EncodeToString(l.ID().Append(nil))).Number(from).End()
		_, err = p.ask(request, func(f *protocol.Frame) error {
			for data := f.Payload; len(data) > 0 && from < until; {
				b, ok := protocol.FirstBatch(data)
				if !ok || !b.BodyIntact() || b.Next() <= from {
					return errBadStream
				}
				if !holdsEpoch(l, b) {
					return log.ErrNotNext
				}
				if err := l.Repair(b); err != nil {
					return err
				}
				from, data = b.Next(), data[len(b):]
			}
			return nil
		})
	}
	return from, err
}

// holdsEpoch reports whether another broker's batch can be the one that this log had at that offset.
// Damage may have hidden the start of an epoch, so any will do for an offset that is committed.
func holdsEpoch(l *log.Log, b protocol.Batch) bool {
	return b.Next() <= l.Committed() || epochAt(l, b.Offset()) == b.Epoch()
}

// answerFetch sends another broker some of a log.
func (c *Cluster) answerFetch(_ context.Context, r *engine.Request, _ *peerSession) error {
	o := r.Operands()
	from := o.Arg(1, 1<<63)
	encoded, _ := hex.DecodeString(string(r.Args[0]))
	id, ok := log.DecodeID(encoded)
	if !ok || o.Err() != nil {
		return protocol.Syntax.Errorf("write it as %s", r.Verb.Usage())
	}
	l := c.broker.Store().Find(id)
	if l == nil || from >= l.Bounds().Written {
		return protocol.OutOfRange.Errorf("this broker does not have offset %d", from)
	}
	return l.ReadWritten(from, l.Bounds().Written, sendStep, func(run log.Run) error {
		r.Out = protocol.NewLine(r.Out, r.Tag, protocol.Stream).Size(len(run))
		r.Send(run, []byte(protocol.LineEnd))
		return nil
	})
}
