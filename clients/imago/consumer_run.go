package imago

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Run gives each message to handle. Success acknowledges it. After an error or a panic it is tried again,
// and after its last attempt it becomes a dead letter. A handler may also answer its message itself.
//
// Run ends when the context does, at Close, or with Drain when nothing is left. It lets running handlers
// finish, whose context outlasts its own, closes the consumer, and returns nil. An error is one that no
// retry can cure, such as ErrDenied.
func (k *Consumer) Run(ctx context.Context, handle func(ctx context.Context, d *Delivery) error) error {
	if k.config.IDCache != nil {
		handle = k.once(handle)
	}
	return k.run(ctx, func(p *parcel) { k.handleEach(p, handle) })
}

// RunBatches is Run for a handler that takes, in order, whatever has come of one partition. Its result
// answers all that it has not answered itself. A message that has failed before comes alone.
func (k *Consumer) RunBatches(ctx context.Context, handle func(ctx context.Context, batch []Delivery) error) error {
	if k.config.IDCache != nil {
		handle = k.onceEach(handle)
	}
	return k.run(ctx, func(p *parcel) {
		list := deliveryLists.Get().(*[]Delivery)
		defer deliveryLists.Put(list)
		if *list = p.deliverAll(*list); len(*list) == 0 {
			return
		}
		run := k.newAnswerRun(p, k.guard(func() error { return handle(k.ctx, slices.Clip(*list)) }))
		for i := range *list {
			run.add(&(*list)[i])
		}
		run.send()
	})
}

var deliveryLists = sync.Pool{New: func() any { return new([]Delivery) }}

func (k *Consumer) run(ctx context.Context, work func(*parcel)) error {
	if err := k.working.take(k.pulling); err == nil {
		stop := context.AfterFunc(ctx, func() { k.halt(ErrClosed) })
		var handlers sync.WaitGroup
		for range k.config.Concurrency {
			handlers.Go(func() { k.work(ctx, work) })
		}
		handlers.Wait()
		stop()
		k.working.give()
	}
	cause := context.Cause(k.pulling)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), k.client.timeout)
	defer cancel()
	if err := k.Close(ctx); cause == nil || errors.Is(cause, ErrClosed) {
		return err
	}
	return cause
}

func (k *Consumer) work(ctx context.Context, work func(*parcel)) {
	for {
		p, err := k.inbox.take(ctx, k.pulling)
		if err != nil {
			return
		}
		began := time.Now()
		if p.held() {
			work(p)
		}
		if k.inbox.finish(p, p.count-p.left, time.Since(began)) {
			p.fetch.free()
		}
	}
}

// handleEach works through a parcel for as long as the consumer runs and holds the messages.
func (k *Consumer) handleEach(p *parcel, handle func(context.Context, *Delivery) error) {
	d, acks := new(Delivery), k.newAnswerRun(p, nil)
	for pulse := k.pulse.Load(); k.pulling.Err() == nil && p.held(); pulse = k.pulse.Load() {
		err := k.guard(func() error {
			for more := true; more && p.deliver(d); more = k.pulse.Load() == pulse {
				if err := handle(k.ctx, d); err != nil {
					return err
				}
				acks.add(d)
			}
			return nil
		})
		if acks.send(); err != nil {
			d.Nak()
		}
	}
}

// guard turns a handler's panic into its error.
func (k *Consumer) guard(handle func() error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("a handler panicked: %v\n%s", fault, debug.Stack())
			k.notify(Notice{Kind: Panicked, Err: err})
		}
	}()
	return handle()
}

// answerRun gives one outcome to the messages of a parcel that have none, a run of offsets at a time.
type answerRun struct {
	answer
	fetch *fetch
}

func (k *Consumer) newAnswerRun(p *parcel, outcome error) *answerRun {
	run := &answerRun{answer{verb: protocol.Ack, partition: p.partition}, p.fetch}
	if outcome != nil {
		run.verb, run.delay = protocol.Nak, k.config.RetryInterval
	}
	return run
}

func (run *answerRun) add(d *Delivery) {
	if d.answered {
		return
	}
	if d.Offset != run.to {
		run.send()
		run.from = d.Offset
	}
	run.to = d.Offset + 1
}

func (run *answerRun) send() {
	if run.to > run.from {
		run.fetch.seat.answer(run.fetch, run.answer)
		run.from = run.to
	}
}

// seen asks the id cache about a message.
func (k *Consumer) seen(ctx context.Context, d *Delivery) bool {
	seen, err := k.config.IDCache.Seen(ctx, d.ID(), d.repeat)
	k.noteCacheFailure(err)
	return seen && err == nil
}

// remember records a message whose handler succeeded, unless it asked for a retry.
func (k *Consumer) remember(ctx context.Context, d *Delivery) {
	if !d.refused {
		k.noteCacheFailure(k.config.IDCache.Record(ctx, d.ID()))
	}
}

func (k *Consumer) noteCacheFailure(err error) {
	if err != nil {
		k.notify(Notice{Kind: Retrying, Err: fmt.Errorf("the id cache failed, so a repeat may be handled: %w", err)})
	}
}

func (k *Consumer) once(handle func(context.Context, *Delivery) error) func(context.Context, *Delivery) error {
	return func(ctx context.Context, d *Delivery) error {
		if k.seen(ctx, d) {
			return nil
		}
		err := handle(ctx, d)
		if err == nil {
			k.remember(ctx, d)
		}
		return err
	}
}

// onceEach is once for batches. The handler gets the runs between the repeats, one after another.
func (k *Consumer) onceEach(handle func(context.Context, []Delivery) error) func(context.Context, []Delivery) error {
	return func(ctx context.Context, batch []Delivery) error {
		for len(batch) > 0 && batch[0].held() {
			ids := map[string]bool{}
			n := 0
			for n < len(batch) && !ids[batch[n].ID()] && !k.seen(ctx, &batch[n]) {
				ids[batch[n].ID()] = true
				n++
			}
			if n > 0 {
				if err := handle(ctx, batch[:n:n]); err != nil {
					return err
				}
			}
			for i := range batch[:n] {
				if batch[i].held() {
					k.remember(ctx, &batch[i])
				}
			}
			n = max(n, 1)
			for i := range batch[:n] {
				batch[i].Ack()
			}
			batch = batch[n:]
		}
		return nil
	}
}

// walk is Next's place in a parcel.
type walk struct {
	parcel *parcel
	list   []Delivery
	next   int
	began  time.Time
	pulse  uint64
}

// Next returns the next message, waiting for one if need be. The caller answers it with Ack or Nak, at
// any time and from any goroutine; until then the consumer keeps its lease. The id cache is not used.
//
// With Drain, the end is [io.EOF]. Any error but the context's is final.
func (k *Consumer) Next(ctx context.Context) (*Delivery, error) {
	for w := &k.walk; ; {
		if w.next < len(w.list) {
			d, pulse := &w.list[w.next], k.pulse.Load()
			if w.next > 0 && pulse == w.pulse || k.pulling.Err() == nil && d.held() {
				w.next, w.pulse = w.next+1, pulse
				return d, nil
			}
		}
		if w.parcel != nil {
			k.inbox.finish(w.parcel, w.next, time.Since(w.began))
			w.parcel, w.list, w.next = nil, nil, 0
		}
		p, err := k.inbox.take(ctx, k.pulling)
		if err != nil {
			return nil, err
		}
		w.parcel, w.list, w.began = p, p.deliverAll(nil), time.Now()
	}
}

// Buffered is at most how many messages Next can return without waiting. A caller that buffers its output
// flushes and acknowledges when it is 0.
func (k *Consumer) Buffered() int { return len(k.walk.list) - k.walk.next }

// All yields what Next returns. It ends after an error or, with Drain, when nothing is left.
func (k *Consumer) All(ctx context.Context) iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		for {
			d, err := k.Next(ctx)
			if errors.Is(err, io.EOF) || !yield(d, err) || err != nil {
				return
			}
		}
	}
}
