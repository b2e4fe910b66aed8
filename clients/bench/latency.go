package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/internal/load"
	"github.com/imagomq/imago/protocol"
)

// delivering publishes 2,000 messages a second without waiting for acks, and gives the 99th percentile
// of the time from when a message was sent, or was due, until a group's member had it.
func delivering(name string, delay time.Duration) *work {
	const interval = time.Second / 2000
	return &work{name, func(r *run) ([]float64, error) {
		l, conns, err := traffic{clients: 2}.open(r)
		if err != nil {
			return nil, err
		}
		// The first message only shows that the member is listening.
		count, listening := 1+int(2*r.span/interval), make(chan struct{})
		due, arrived := make([]time.Time, count), make([]time.Time, count)
		sender, checker := l.Sender(count), l.Checker()
		both, ctx := errgroup.WithContext(r.ctx)
		receive := func(_ int, payload []byte) error {
			now := time.Now()
			err := checker.Check(load.Unordered, payload)
			if err == nil {
				if arrived[load.Number(payload)] = now; checker.Count() == 1 {
					close(listening)
				}
			}
			return err
		}
		var began time.Time
		next := func() *protocol.Message {
			m := sender.Next()
			if m == nil || ctx.Err() != nil {
				return nil
			}
			number := load.Number(m.Payload)
			sleepUntil(began.Add(time.Duration(number) * interval))
			if due[number] = time.Now(); delay > 0 {
				m.Due = imago.At(due[number].Add(delay))
				due[number] = time.UnixMilli(int64(m.Due))
			}
			return m
		}
		_, err = r.timed(func() error {
			both.Go(func() error { return conns[1].(member).consume(ctx, group{name: "group"}, count, receive) })
			both.Go(func() error {
				if err := conns[0].publish(ctx, sender.Next()); err != nil {
					return err
				}
				select {
				case <-listening:
				case <-ctx.Done():
				}
				began = time.Now()
				return conns[0].bulk(ctx, func() feed { return next })
			})
			return both.Wait()
		})
		if err != nil {
			return nil, err
		}
		p99, err := lateness(due[1:], arrived[1:])
		return []float64{p99.Seconds()}, cmp.Or(err, checker.Complete())
	}}
}

func lateness(due, arrived []time.Time) (p99 time.Duration, err error) {
	waits := make([]time.Duration, len(due))
	for i := range waits {
		if waits[i] = arrived[i].Sub(due[i]); waits[i] < 0 {
			return 0, fmt.Errorf("a message came %v early", -waits[i])
		}
	}
	return load.Percentile(waits, 99), nil
}

// sleepUntil is finer than time.Sleep, which rounds up to a millisecond in an idle process.
func sleepUntil(t time.Time) {
	for time.Until(t) > 0 {
		pause := unix.NsecToTimeval(int64(time.Until(t)))
		_, _ = unix.Select(0, nil, nil, nil, &pause) // if interrupted, it sleeps again
	}
}

// stalling signals a cluster's master under one publisher, and gives the longest wait for an ack.
func stalling(name string, signal syscall.Signal) *work {
	const before, after = 200 * time.Millisecond, 100 // the acks that show a recovery
	return &work{name, func(r *run) ([]float64, error) {
		l, conns, err := traffic{Shape: load.Shape{IDs: true}}.open(r)
		if err != nil {
			return nil, err
		}
		master, sender := r.servers.nodes[0], l.Sender(math.MaxInt)
		if err := conns[0].publish(r.ctx, sender.Next()); err != nil {
			return nil, err
		}
		var struck atomic.Bool
		defer time.AfterFunc(before, func() {
			_ = master.cmd.Process.Signal(signal) // a master that died by itself shows as a stall too
			struck.Store(true)
		}).Stop()
		var longest time.Duration
		for acks := 0; acks < after; {
			began := time.Now()
			if err := conns[0].publish(r.ctx, sender.Next()); err != nil {
				return nil, err
			}
			if longest = max(longest, time.Since(began)); struck.Load() {
				acks++
			}
		}
		master.kill()
		// JetStream takes no new reader until it has also replaced the leader of its metadata.
		return []float64{longest.Seconds()}, r.await(func() error {
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			return verify(ctx, conns[0], l)
		})
	}}
}
