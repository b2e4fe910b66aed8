package engine

import (
	"context"
	"errors"
	"time"

	"github.com/imagomq/imago/protocol"
)

const upkeepInterval = time.Second

func (b *Broker) runUpkeep(ctx context.Context) {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		b.indexPace.renew()
		for _, t := range b.Topics() {
			if err := t.upkeep(ctx); err != nil && ctx.Err() == nil && t.Err() == nil {
				b.logger.Error("a topic's upkeep failed", "topic", t.Name, "error", err)
			}
		}
	}
}

// upkeep applies retention, on replicas as on masters, and keeps derived files current.
func (t *Topic) upkeep(ctx context.Context) (failures error) {
	for _, p := range t.Local() {
		failures = errors.Join(failures, p.expire(ctx, t.Definition().Settings.Retention), p.indexKeys(ctx))
	}
	for in := range t.intakes {
		failures = errors.Join(failures, in.upkeep(ctx))
	}
	return failures
}

func (p *Partition) expire(ctx context.Context, limits protocol.Retention) error {
	expired, err := p.Log.Expired(limits)
	if err != nil {
		return err
	}
	return p.Trim(ctx, expired)
}

// intakes yields those of the topic's local partitions.
func (t *Topic) intakes(yield func(*intake) bool) {
	for _, p := range t.Local() {
		if delayed := p.delayed.Load(); !yield(&p.messages) || delayed != nil && !yield(delayed) {
			return
		}
	}
}
