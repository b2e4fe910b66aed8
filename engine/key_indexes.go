package engine

import (
	"context"
	"errors"
	"time"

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

// indexPace shares out the upkeep goroutine's time for indexing.
type indexPace struct{ credit time.Duration }

// renew is called once an upkeep. The share keeps up with millions of keys a second, and leaves
// retention its turn; a look-up builds whatever is still missing.
func (pace *indexPace) renew() {
	const share = upkeepInterval * 3 / 4
	pace.credit = min(pace.credit+share, share)
}

// indexKeys is called every second.
func (p *Partition) indexKeys(ctx context.Context) error {
	bounds, seen, pace := p.Log.Bounds(), &p.keys.seen, &p.Topic.broker.indexPace
	if bounds.First != seen.first {
		p.keys.Expire(bounds.First)
	}
	seen.first = bounds.First
	for bounds.Committed != seen.indexed && pace.credit > 0 && ctx.Err() == nil {
		started := time.Now()
		more, err := p.keys.Extend(indexing.upkeepLag)
		pace.credit -= time.Since(started)
		if errors.Is(err, protocol.DiskFull) {
			return nil // which is reported already
		} else if err != nil {
			return err
		}
		if !more {
			seen.indexed = bounds.Committed
		}
	}
	return nil
}

// catchUpKeys indexes what a look-up would otherwise have to scan.
func (p *Partition) catchUpKeys(ctx context.Context, until uint64) {
	for more := true; more && ctx.Err() == nil && p.keys.End() < until; {
		var err error
		if more, err = p.keys.Extend(indexing.findLag); err != nil && !errors.Is(err, protocol.DiskFull) {
			p.Topic.broker.logger.Warn("a look-up scans what could not be indexed", "topic", p.Topic.Name, "partition", p.Number, "error", err)
		}
	}
}

// skipSegments returns the first offset from from on, at most until, that the filter may select.
func (p *Partition) skipSegments(from, until uint64, selected *filter.Filter) uint64 {
	tags := selected.Tags()
	if len(tags) == 0 || from >= min(until, p.keys.End()) || from < p.Log.Bounds().First {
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
