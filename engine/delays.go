package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine/delay"
	"github.com/imagomq/imago/engine/log"
)

// delayLimits size each partition's queue. Tests make them small.
var delayLimits = delay.DefaultLimits

const (
	// How many partitions may be delivering, and how many of those sorting, at once.
	maxDelivering, maxCarrying = 32, 2
	// clockCheck is the longest sleep, so that a step of the wall clock is noticed.
	clockCheck = time.Second
)

// delays delivers a term's delayed messages when they fall due.
type delays struct {
	term               *Term
	couriers           sync.Map // *Partition -> *courier
	stepping, carrying chan struct{}
}

// newDelays must not wait.
func newDelays(term *Term) *delays {
	d := &delays{term: term, stepping: make(chan struct{}, maxDelivering), carrying: make(chan struct{}, maxCarrying)}
	term.Go(d.resume)
	return d
}

// resume takes up the logs that earlier terms left. In a cluster, one may be here before its topic is.
func (d *delays) resume(ctx context.Context) {
	b := d.term.broker
	logs := slices.DeleteFunc(b.store.Logs(), func(l *log.Log) bool {
		bounds := l.Bounds()
		return l.ID().Kind != log.Delayed || bounds.First == bounds.Next
	})
	_ = b.topicsChanged.Wait(ctx, func() bool { // it fails only when the term ends
		logs = slices.DeleteFunc(logs, func(l *log.Log) bool {
			t := b.TopicByID(l.ID().Topic)
			if t == nil {
				return false
			}
			p, err := t.Partition(int(l.ID().Partition))
			if err == nil && p.IsLocal() {
				d.stored(p)
			}
			return err == nil
		})
		return len(logs) == 0
	})
}

// stored says that a partition's log of delayed messages has grown. It must not wait.
func (d *delays) stored(p *Partition) {
	in, err := p.intake(true)
	if err != nil {
		return // the topic is deleted
	}
	c, ok := d.couriers.Load(p)
	if !ok {
		c, _ = d.couriers.LoadOrStore(p, &courier{delays: d, host: &delayHost{term: d.term, partition: p, in: in}})
	}
	d.term.Await(in.log, in.log.Bounds().Next, c.(*courier))
}

// pending is the number of a partition's messages that are not yet due. It may be too high while
// the log is being read or sorted.
func (d *delays) pending(p *Partition) uint64 {
	found, ok := d.couriers.Load(p)
	if !ok {
		return 0
	}
	c := found.(*courier)
	gone := c.gone.Load()
	first, committed := c.host.Bounds()
	return committed - min(committed, max(first, gone))
}

// courier runs one partition's queue. It has a goroutine only while there is work.
type courier struct {
	delays *delays
	host   *delayHost
	queue  *delay.Queue  // nil until it is opened, and after a failure
	gone   atomic.Uint64 // how many of the log's offsets hold no message that waits

	calls atomic.Int64 // not yet answered; whoever raises it from zero starts the goroutine
	timer *time.Timer
}

// Stored implements log.Waiter.
func (c *courier) Stored(error) { c.wake() }

func (c *courier) wake() {
	if c.calls.Add(1) == 1 {
		c.delays.term.Go(c.run)
	}
}

func (c *courier) run(ctx context.Context) {
	p := c.host.partition
	for ctx.Err() == nil && p.Topic.Err() == nil {
		calls := c.calls.Load()
		wake, err := c.step(ctx)
		sleep := clockCheck
		if err != nil {
			if c.queue = nil; ctx.Err() == nil && p.Topic.Err() == nil {
				p.Topic.broker.logger.Error("delayed messages are held up", "topic", p.Topic.Name, "partition", p.Number, "error", err)
			}
		} else if wake != delay.Never {
			if sleep = min(sleep, time.UnixMilli(wake).Sub(p.Topic.broker.now())); sleep <= 0 {
				continue
			}
		}
		if c.timer != nil {
			c.timer.Stop()
		}
		if err != nil || wake != delay.Never {
			c.timer = time.AfterFunc(sleep, c.wake)
		}
		if c.calls.Add(-calls) == 0 {
			return
		}
	}
	c.delays.couriers.Delete(p)
}

func (c *courier) step(ctx context.Context) (wake int64, err error) {
	select {
	case c.delays.stepping <- struct{}{}:
		defer func() { <-c.delays.stepping }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if c.queue == nil {
		if c.queue, err = delay.Open(ctx, c.host, delayLimits, c.delays.carrying); err != nil {
			return 0, err
		}
	}
	wake, err = c.queue.Step(ctx, c.host.term.broker.now().UnixMilli())
	count, below := c.queue.Waiting()
	c.gone.Store(below - count)
	return wake, err
}
