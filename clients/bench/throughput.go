package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/clients/internal/load"
)

// traffic is a way to publish. The zero value is a bulk publish of 128-byte messages on one connection.
type traffic struct {
	load.Shape
	partitions, clients int
	waiters             int // goroutines on each client that wait for every ack; none is a bulk publish
}

// open starts the system, and prepares the messages.
func (t traffic) open(r *run) (*load.Load, []conn, error) {
	t.Size = cmp.Or(t.Size, usualSize)
	conns, err := r.open(t)
	return load.New(t.Shape), conns, err
}

// send publishes for the span, and waits for every ack.
func (t traffic) send(ctx context.Context, l *load.Load, conns []conn, span time.Duration) error {
	defer time.AfterFunc(span, l.Stop).Stop()
	open := func() feed { return l.Sender(math.MaxInt).Next }
	var senders errgroup.Group
	for _, c := range conns {
		if t.waiters == 0 {
			senders.Go(func() error { return c.bulk(ctx, open) })
		}
		for range t.waiters {
			senders.Go(func() error {
				// A context each, or the goroutines would contend for its channel.
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				next := open()
				for m := next(); m != nil; m = next() {
					if err := c.publish(ctx, m); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
	return senders.Wait()
}

// verify reads the topic, and fails unless it holds exactly the load's messages.
func verify(ctx context.Context, c conn, l *load.Load) error {
	checker := l.Checker()
	if err := c.read(ctx, checker.Check); err != nil {
		return err
	}
	return checker.Complete()
}

// The figures of publishing.
const (
	published = iota
	publishedBytes
	readBack
	readBackBytes
)

// publishing times the traffic, and then the reading and checking of the backlog that it leaves.
func publishing(name string, t traffic) *work {
	return &work{name, func(r *run) ([]float64, error) {
		l, conns, err := t.open(r)
		if err != nil {
			return nil, err
		}
		sending, err := r.timed(func() error { return t.send(r.ctx, l, conns, r.span) })
		if err != nil {
			return nil, err
		}
		checker := l.Checker()
		reading, err := r.timed(func() error { return conns[0].read(r.ctx, checker.Check) })
		if err != nil {
			return nil, err
		}
		count, size := float64(l.Sent()), float64(checker.Bytes())
		return []float64{published: count / sending, publishedBytes: size / sending, readBack: count / reading, readBackBytes: size / reading}, checker.Complete()
	}}
}

// backlog starts the system and publishes for the run's span.
func (t traffic) backlog(r *run) (*load.Load, conn, error) {
	l, conns, err := t.open(r)
	if err != nil {
		return nil, nil, err
	}
	return l, conns[0], t.send(r.ctx, l, conns, r.span)
}

// publishingWhileReading times a bulk publish while another client reads the backlog over and over.
var publishingWhileReading = &work{"bulk publish beside a reader", func(r *run) ([]float64, error) {
	l, conns, err := traffic{clients: 2}.open(r)
	if err != nil {
		return nil, err
	}
	if err := fill(r.ctx, conns[0], l, r.stored/10); err != nil {
		return nil, err
	}
	before := l.Sent()
	ctx, stop := context.WithCancel(r.ctx)
	var reader errgroup.Group
	seconds, err := r.timed(func() error {
		reader.Go(func() (err error) {
			for err == nil {
				err = conns[1].read(ctx, l.Checker().Check)
			}
			return err
		})
		return traffic{}.send(r.ctx, l, conns[:1], r.span)
	})
	stop()
	if failure := reader.Wait(); !errors.Is(failure, context.Canceled) {
		return nil, failure
	}
	return []float64{float64(l.Sent()-before) / seconds}, errors.Join(err, verify(r.ctx, conns[0], l))
}}

// fill publishes so many bytes in messages of the usual size.
func fill(ctx context.Context, c conn, l *load.Load, size uint64) error {
	return c.bulk(ctx, func() feed { return l.Sender(int(size / usualSize)).Next })
}

var disk = &system{name: "the disk"}

// The figures of syncedStreams, each for one stream.
const (
	streamedBytes = iota
	streamedMessages
)

// syncedStreams times so many growing files, each of which is synced after each MiB.
func syncedStreams(name string, count int) *work {
	return &work{name, func(r *run) ([]float64, error) {
		block := make([]byte, 1<<20)
		rand.Read(block)
		var written atomic.Int64
		stream := func() error {
			file, err := os.CreateTemp(r.folder, "")
			if err != nil {
				return err
			}
			defer file.Close()
			for began := time.Now(); err == nil && time.Since(began) < r.span; written.Add(int64(len(block))) {
				_, err = file.Write(block)
				err = cmp.Or(err, file.Sync(), r.ctx.Err())
			}
			return err
		}
		seconds, err := r.timed(func() error {
			var streams errgroup.Group
			for range count {
				streams.Go(stream)
			}
			return streams.Wait()
		})
		rate := float64(written.Load()) / float64(count) / seconds
		return []float64{streamedBytes: rate, streamedMessages: rate / usualSize}, err
	}}
}
