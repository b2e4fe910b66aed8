package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/internal/load"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	storage "github.com/imagomq/imago/engine/disk"
)

// publishingBesideColdRead times a bulk publish, and a read of a backlog that is not in the page cache,
// which begin together.
var publishingBesideColdRead = &work{"bulk publish beside a cold read", func(r *run) ([]float64, error) {
	l, conns, err := traffic{}.open(r)
	if err != nil {
		return nil, err
	}
	if err := fill(r.ctx, conns[0], l, r.stored/10); err != nil {
		return nil, err
	}
	before, broker := l.Sent(), r.servers.nodes[0]
	if err := cmp.Or(killAndEvict(broker, r.folder), r.revive(broker)); err != nil {
		return nil, err
	}
	writer, err := r.connect()
	if err != nil {
		return nil, err
	}
	var reading errgroup.Group
	var readRate float64
	seconds, err := r.timed(func() error {
		reading.Go(func() error {
			checker, began := l.Checker(), time.Now()
			err := conns[0].read(r.ctx, checker.Check)
			readRate = float64(checker.Count()) / time.Since(began).Seconds()
			return err
		})
		return traffic{}.send(r.ctx, l, []conn{writer}, r.span)
	})
	if err := cmp.Or(err, reading.Wait()); err != nil {
		return nil, err
	}
	return []float64{float64(l.Sent()-before) / seconds, readRate}, verify(r.ctx, writer, l)
}}

// publishingUnderRetention times a bulk publish to a topic that drops segments as fast as it makes them.
var publishingUnderRetention = &work{"bulk publish under retention", func(r *run) ([]float64, error) {
	l, conns, err := traffic{}.open(r)
	if err != nil {
		return nil, err
	}
	c := conns[0].(*goClient)
	if err := c.UpdateTopic(r.ctx, topic, imago.RetentionBytes(128<<20)); err != nil {
		return nil, err
	}
	seconds, err := r.timed(func() error { return traffic{}.send(r.ctx, l, conns, 4*r.span) })
	if err != nil {
		return nil, err
	}
	const surelyKept = 100_000
	return []float64{float64(l.Sent()) / seconds}, (&store{load: l}).verifyFrom(r, c, max(0, l.Sent()-surelyKept))
}}

// fanningOut times a thousand groups as each takes and acknowledges the same backlog.
var fanningOut = &work{"1,000 groups", func(r *run) ([]float64, error) {
	const groups, messages = 1000, 5000
	l, conns, err := traffic{}.open(r)
	if err != nil {
		return nil, err
	}
	if err := fill(r.ctx, conns[0], l, messages*usualSize); err != nil {
		return nil, err
	}
	seconds, err := r.timed(func() error {
		var members errgroup.Group
		for i := range groups {
			members.Go(func() error { return consumeAll(r.ctx, conns[0].(member), fmt.Sprint("group-", i), l) })
		}
		return members.Wait()
	})
	return []float64{groups * messages / seconds}, err
}}

func consumeAll(ctx context.Context, m member, name string, l *load.Load) error {
	checker := l.Checker()
	if err := m.consume(ctx, group{name: name}, l.Sent(), checker.Check); err != nil {
		return err
	}
	return checker.Complete()
}

// imagoSlowDisk runs in this process, so that its syncs can be slowed.
var imagoSlowDisk = &system{"imago on a slow disk", "imago", func(r *run, partitions int) (*servers, error) {
	folder, err := storage.OpenOS(r.folder)
	if err != nil {
		return nil, err
	}
	config := conf.Default()
	config.Listen, config.HTTP = "127.0.0.1:0", conf.Off
	broker, err := node.Start(r.ctx, config, node.Options{FS: slowFS{folder}})
	if err != nil {
		return nil, err
	}
	r.cleanups = append(r.cleanups, func() error { return broker.Shutdown(context.Background()) })
	s := &servers{nodes: []*process{{addr: broker.ListenAddr()}}}
	return s, createTopic(r.ctx, s, partitions)
}, goClient{}.connect}

type slowFS struct{ storage.FS }

func (s slowFS) Open(path string) (storage.File, error) {
	file, err := s.FS.Open(path)
	return slowFile{file}, err
}

func (s slowFS) Create(path string) (storage.File, error) {
	file, err := s.FS.Create(path)
	return slowFile{file}, err
}

type slowFile struct{ storage.File }

func (f slowFile) Sync() error {
	time.Sleep(5 * time.Millisecond)
	return f.File.Sync()
}
