package engine

import (
	"context"
	"path"

	"github.com/imagomq/imago/engine/log"
)

// Trim expires one of the topic's logs below an offset, as its master has.
func (t *Topic) Trim(ctx context.Context, l *log.Log, offset uint64) error {
	id := l.ID()
	p, err := t.Partition(int(id.Partition))
	if err != nil || !p.IsLocal() || id.Kind != log.Messages && id.Kind != log.Delayed {
		l.Trim(offset)
		return nil
	}
	in, err := p.intake(id.Kind == log.Delayed)
	if err != nil {
		return err
	}
	return in.trim(ctx, min(offset, l.Committed()))
}

// Rewind is log.Store.Rewind for a replica. It also forgets what was learned from committed batches
// that go, as they do after a forced election.
func (b *Broker) Rewind(ends map[*log.Log]uint64) error {
	for l, end := range ends {
		if end >= l.Committed() {
			continue
		}
		b.logger.Warn("giving up committed messages that the master lacks", "log", l.Dir(), "first", end, "next", l.Committed())
		if err := b.store.FS().Remove(path.Join(l.Dir(), snapshotName)); err != nil {
			return err
		}
	}
	return b.store.Rewind(ends)
}
