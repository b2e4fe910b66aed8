package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/lookup"
	"github.com/imagomq/imago/protocol"
)

// indexing says how keys are indexed. Tests make it small.
var indexing = struct {
	lookup.Limits
	upkeepLag, findLag int64 // bytes at the end of a log that are left to a scan
}{lookup.DefaultLimits, 4 << 20, 128 << 10}

// keyIndexes is a partition's state for look-ups.
type keyIndexes struct {
	*lookup.Index
	// seen is the log as upkeep last found it, and how far it has dealt with it.
	seen struct{ first, indexed uint64 }
}

// indexPace bounds the time and memory that go into indexing: a share of the upkeep goroutine, and
// one more goroutine after a look-up.
type indexPace struct {
	credit     time.Duration
	closing    rate.Sometimes
	catchingUp atomic.Bool
}

// renew is called once an upkeep. The share keeps up with millions of keys a second, and leaves
// retention its turn.
func (pace *indexPace) renew() {
	const share = upkeepInterval * 3 / 4
	pace.credit, pace.closing.Interval = min(pace.credit+share, share), 15*time.Second
}

// indexKeys is called every second.
func (p *Partition) indexKeys(ctx context.Context) error {
	b := p.Topic.broker
	bounds, seen, pace := p.Log.Bounds(), &p.keys.seen, &b.indexPace
	pace.closing.Do(b.indexes.CloseIdle)
	if bounds.First != seen.first {
		p.keys.Expire(bounds.First)
	}
	seen.first = bounds.First
	for bounds.Committed != seen.indexed && pace.credit > 0 && ctx.Err() == nil {
		started := time.Now()
		more, err := p.extendKeys(indexing.upkeepLag)
		if pace.credit -= time.Since(started); err != nil {
			return err
		}
		if !more {
			seen.indexed = bounds.Committed
		}
	}
	return nil
}

// lacksKeys reports whether at least lag bytes follow the end of the index, once that is loaded. A
// log that is smaller costs no look at its folder.
func (p *Partition) lacksKeys(lag int64) (bool, error) {
	if p.Backlog(p.keys.End()) < lag {
		return false, nil
	}
	err := p.keys.Load()
	return err == nil && p.Backlog(p.keys.End()) >= lag, err
}

func (p *Partition) extendKeys(lag int64) (more bool, err error) {
	if more, err = p.lacksKeys(lag); more {
		more, err = p.keys.Extend()
	}
	if errors.Is(err, protocol.DiskFull) {
		return false, nil // which is reported already
	}
	return more, err
}

// catchUpKeys indexes in the background what a look-up has had to scan. Indexing takes several times
// as long as a scan, so no look-up waits for it.
func (b *Broker) catchUpKeys(partitions []*Partition) {
	term, busy := b.term.Load(), &b.indexPace.catchingUp
	if len(partitions) == 0 || term == nil || busy.Swap(true) {
		return
	}
	started := term.Go(func(ctx context.Context) {
		defer busy.Store(false)
		for _, p := range partitions {
			for more, until := true, p.Log.Committed(); more && ctx.Err() == nil && p.keys.End() < until; {
				var err error
				more, err = p.extendKeys(indexing.findLag)
				p.noteUnindexed(err)
			}
		}
	})
	if !started {
		busy.Store(false)
	}
}

func (p *Partition) noteUnindexed(err error) {
	if err != nil && p.Topic.Err() == nil {
		p.Topic.broker.logger.Warn("look-ups scan what could not be indexed", "topic", p.Topic.Name, "partition", p.Number, "error", err)
	}
}

// skipUntagged returns the first offset from from on, at most until, that the filter may select.
func (p *Partition) skipUntagged(from, until uint64, selected *filter.Filter) uint64 {
	tags := selected.Tags()
	if len(tags) == 0 || from >= until || from < p.Log.Bounds().First {
		return from
	}
	for _, tag := range tags {
		if spans, _ := p.keys.Search(p.Topic.broker.indexes.Term(lookup.Tag, tag), from, until); len(spans) > 0 {
			if until = spans[0].From; until == from {
				break
			}
		}
	}
	return until
}
