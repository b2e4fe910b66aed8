package main

import (
	"cmp"
	"fmt"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/internal/load"
)

// consuming times a new group as it takes and acknowledges a backlog.
func consuming(name string, shared bool) *work {
	return &work{name, func(r *run) ([]float64, error) {
		l, c, err := traffic{}.backlog(r)
		if err != nil {
			return nil, err
		}
		checker := l.Checker()
		seconds, err := r.timed(func() error {
			return c.(member).consume(r.ctx, group{"group", shared}, l.Sent(), checker.Check)
		})
		return []float64{float64(l.Sent()) / seconds}, cmp.Or(err, checker.Complete())
	}}
}

// The figures of filtering, both in messages scanned.
const (
	filtered = iota
	unfiltered
)

// filtering reads a backlog for a tag that every hundredth message has, so that no batch can be skipped.
var filtering = &work{"a filter for 1%", func(r *run) ([]float64, error) {
	const tags = 100
	l, c, err := traffic{Shape: load.Shape{Tags: tags}}.backlog(r)
	if err != nil {
		return nil, err
	}
	matches, config := l.Checker(), imago.ReaderConfig{Drain: true, Filter: imago.Filter{Tags: []string{"0"}}}
	some, err := r.timed(func() error {
		return c.(*goClient).readWith(r.ctx, config, func(partition int, payload []byte) error {
			if err := matches.Check(partition, payload); err != nil || load.Number(payload)%tags == 0 {
				return err
			}
			return fmt.Errorf("the filter let message %d through", load.Number(payload))
		})
	})
	if want := (l.Sent() + tags - 1) / tags; err != nil || matches.Count() != want {
		return nil, cmp.Or(err, fmt.Errorf("the filter gave %d messages of %d", matches.Count(), want))
	}
	checker := l.Checker()
	all, err := r.timed(func() error { return c.read(r.ctx, checker.Check) })
	return []float64{float64(l.Sent()) / some, float64(l.Sent()) / all}, cmp.Or(err, checker.Complete())
}}
