package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Term is a broker's time as the master of its shard. It ends when the broker resigns or its storage
// fails. What a master keeps in memory runs ahead of its logs, so none of that outlives the term: the
// next one reads it back from the logs.
type Term struct {
	*log.Tenure
	broker *Broker
	groups *groups
	delays *delays

	paused       atomic.Bool
	pauseChanged log.Signal

	mu       sync.Mutex
	stopping bool // so deliveries do not resume
	resigned bool // so no more work starts
	running  sync.WaitGroup
}

// commitPatience bounds a request's wait for what an earlier term left uncommitted.
const commitPatience = 10 * time.Second

// Lead begins a term, in a cluster with deliveries paused. If storage has failed, it waits for recovery.
func (b *Broker) Lead(ctx context.Context, epoch uint32) (*Term, error) {
	b.Resign(protocol.Unavailable.Errorf("the broker is taking over its shard; try again"))
	tenure, err := b.store.Begin(ctx, epoch)
	if err != nil {
		return nil, err
	}
	term := &Term{Tenure: tenure, broker: b}
	term.groups, term.delays = newGroups(term), newDelays(term)
	term.paused.Store(b.clustered())
	b.term.Store(term)
	return term, nil
}

// Resign ends the present term, if there is one, and waits for its work to stop. Whoever waits for a
// commit gets cause.
func (b *Broker) Resign(cause *protocol.Error) {
	term := b.term.Load()
	if term == nil {
		return
	}
	term.End(cause)
	term.mu.Lock()
	term.resigned = true
	term.mu.Unlock()
	term.running.Wait()
}

// leadAlone keeps a standalone broker in a term, beginning another after each recovery.
func (b *Broker) leadAlone(ctx context.Context) error {
	term, err := b.Lead(ctx, 0)
	if err != nil {
		return err
	}
	b.running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-term.Context().Done():
			}
			if next, err := b.Lead(ctx, 0); err == nil {
				term = next
			}
		}
	})
	return nil
}

// Term returns the present term, or says why there is none.
func (b *Broker) Term() (*Term, error) {
	term := b.term.Load()
	if term == nil {
		return nil, errNotMaster
	}
	if err := term.Err(); err != nil {
		return nil, err
	}
	return term, nil
}

var errNotMaster = protocol.NotMaster.Errorf("another broker is the master; TOPIC ROUTE says which")

// RefusePublishes closes this broker's partitions to new messages, or with nil opens them again.
func (b *Broker) RefusePublishes(why *protocol.Error) { b.publishRefusal.Store(why) }

// SyncAdmitted returns once every publish that got past RefusePublishes is synced.
func (b *Broker) SyncAdmitted() error {
	for _, t := range b.Topics() {
		for in := range t.intakes {
			in.mu.Lock()
			in.mu.Unlock() //nolint:staticcheck // a publish holds it from the check to the append
		}
	}
	return b.store.Sync()
}

// Go runs work that must return soon after its context, which is the term's, ends. If the term is
// over it runs nothing and returns false.
func (t *Term) Go(work func(ctx context.Context)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.resigned {
		return false
	}
	t.running.Go(func() { work(t.Context()) })
	return true
}

// appendRecord appends one message to a log of the broker's own state. It returns the offset after it,
// and the size of its batch.
func (t *Term) appendRecord(l *log.Log, record []byte) (next uint64, size int, err error) {
	builder := borrowBuilder()
	defer returnBuilder(builder)
	builder.Add(&protocol.Message{Payload: record})
	b := builder.Finish(protocol.Uncompressed)
	if err := t.Append(l, b); err != nil {
		return 0, 0, err
	}
	return b.Next(), len(b), nil
}

// Settle waits until all that a log holds is committed, as it must be before state is read from it.
func (t *Term) Settle(ctx context.Context, l *log.Log) error {
	ctx, cancel := context.WithTimeout(ctx, commitPatience)
	defer cancel()
	if err := t.Wait(ctx, l, l.Bounds().Next); err != nil {
		certain := *refusal(err)
		certain.MaybeStored = false // the caller has appended nothing yet
		return &certain
	}
	return nil
}

// PauseDeliveries stops or resumes the delivery of messages to groups, as a handover needs, or a
// master that no longer hears its replicas. Acks go on.
func (t *Term) PauseDeliveries(paused bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if paused = paused || t.stopping; t.paused.Swap(paused) != paused {
		t.pauseChanged.Raise()
	}
}

// AwaitAcks stops deliveries for the rest of the term, and gives members a moment to acknowledge what
// they hold, so that a stop repeats no message.
func (t *Term) AwaitAcks(ctx context.Context) {
	const moment, poll = 2 * time.Second, 5 * time.Millisecond
	t.mu.Lock()
	t.stopping = true
	t.mu.Unlock()
	t.PauseDeliveries(true)
	ctx, cancel := context.WithTimeout(ctx, moment)
	defer cancel()
	for waiting := true; waiting; {
		waiting = t.Unacked() && pause(ctx, poll)
	}
}

// Unacked reports whether any group's member holds a message.
func (t *Term) Unacked() bool { return t.groups.unacked() }
