package main

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
)

// idling gives the server's resident memory with so many silent connections.
func idling(connections int) *work {
	return &work{fmt.Sprint(connections, " idle connections"), func(r *run) ([]float64, error) {
		s, err := r.system.start(r, 1)
		if err != nil {
			return nil, err
		}
		for range connections {
			socket, _, err := greeted(s.nodes[0].addr)
			if err != nil {
				return nil, err
			}
			defer socket.Close()
		}
		time.Sleep(r.span / 4) // for what a server does once it has started
		resident, err := s.nodes[0].resident()
		return []float64{resident}, err
	}}
}

// The figures of growing.
const (
	heapOfLarge = iota
	heapOfSmall
)

// growing gives the broker's heap with a backlog of this size, and with a tenth of it.
func growing(size uint64) *work {
	return &work{"heap by backlog", func(r *run) ([]float64, error) {
		l, conns, err := traffic{}.open(r)
		if err != nil {
			return nil, err
		}
		c := conns[0].(*goClient)
		heapAfter := func(more uint64) (float64, error) {
			if err := fill(r.ctx, c, l, more); err != nil {
				return 0, err
			}
			// The broker reports its heap as of the last collection. One more leaves its pools in the count.
			collected, err := http.Get("http://" + r.servers.nodes[0].web + "/debug/pprof/heap?gc=1")
			if err != nil {
				return 0, err
			}
			collected.Body.Close()
			stats, err := c.Stats(r.ctx)
			return float64(stats.HeapBytes), err
		}
		small, err := heapAfter(size / 10)
		large, failure := heapAfter(size - size/10)
		return []float64{large, small}, cmp.Or(err, failure, verify(r.ctx, c, l))
	}}
}

// manyGroups gives the broker's resident memory once 1,000 groups have each consumed a topic.
var manyGroups = &work{"1,000 groups", func(r *run) ([]float64, error) {
	const groups, messages, atOnce = 1000, 1000, 50
	l, conns, err := traffic{}.open(r)
	if err != nil {
		return nil, err
	}
	if err := fill(r.ctx, conns[0], l, messages*usualSize); err != nil {
		return nil, err
	}
	members, ctx := errgroup.WithContext(r.ctx)
	members.SetLimit(atOnce)
	for i := range groups {
		members.Go(func() error {
			checker := l.Checker()
			err := conns[0].(member).consume(ctx, group{name: fmt.Sprint("group", i)}, messages, checker.Check)
			return cmp.Or(err, checker.Complete())
		})
	}
	err = members.Wait()
	resident, failure := r.servers.nodes[0].resident()
	return []float64{resident}, cmp.Or(err, failure)
}}
