package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// topicGroups is one topic's groups, and the log that they share. Each message of the log is a record
// of package group.
//
// Damage there may repeat messages, and must not skip any. A lost change only forgets acks. A record
// that replaces a group's whole state is written twice, the log keeps two rounds of snapshots, and
// while it has damage a group that seems new starts at the first message.
type topicGroups struct {
	*groups
	topic    *Topic
	log      *log.Log
	arrivals arrivals
	shape    atomic.Pointer[topicShape]

	loading sync.Mutex
	ready   atomic.Bool
	damaged bool // fixed once ready

	mu     sync.Mutex
	byName map[string]*Group

	// allowance is how many more bytes may be appended before the next round of snapshots.
	allowance  atomic.Int64
	compacting atomic.Bool
	lastRound  uint64 // where that began; guarded by compacting
	compacted  bool   // in this term; likewise
}

// topicShape is a layout's partition numbers, which all groups share.
type topicShape struct {
	layout     *topicLayout
	all, local []int
}

// groupLogSlack is the least that a groups' log grows between two rounds of snapshots.
const groupLogSlack = 1 << 20

// of returns a topic's groups, which it reads from their log the first time.
func (gs *groups) of(ctx context.Context, t *Topic) (*topicGroups, error) {
	entry, ok := gs.topics.Load(t)
	if !ok {
		l, err := t.Log(log.Groups, 0)
		if err != nil {
			return nil, err
		}
		entry, _ = gs.topics.LoadOrStore(t, &topicGroups{groups: gs, topic: t, log: l, byName: map[string]*Group{}})
	}
	tg := entry.(*topicGroups)
	if !tg.ready.Load() {
		if err := tg.load(ctx); err != nil {
			return nil, err
		}
	}
	return tg, tg.err()
}

func (tg *topicGroups) err() error { return cmp.Or(tg.term.Err(), tg.topic.Err()) }

func (tg *topicGroups) load(ctx context.Context) error {
	if err := tg.term.Settle(ctx, tg.log); err != nil {
		return err
	}
	tg.loading.Lock()
	defer tg.loading.Unlock()
	if tg.ready.Load() {
		return nil
	}
	machines, err := tg.replay()
	if err != nil {
		return err
	}
	if tg.damaged {
		tg.term.broker.logger.Error("the record of a topic's groups is damaged: they may repeat messages, and new ones start at the first",
			"topic", tg.topic.Name)
	}
	tg.mu.Lock()
	defer tg.mu.Unlock()
	loaded := make(map[string]*Group, len(machines))
	for name, machine := range machines {
		if loaded[name], err = tg.newGroup(machine); err != nil {
			return err
		}
	}
	tg.byName = loaded
	for _, g := range loaded {
		g.Store(nil)
	}
	tg.ready.Store(true)
	return nil
}

func (tg *topicGroups) replay() (map[string]*group.Group, error) {
	machines, now, bounds := map[string]*group.Group{}, tg.clocks(), tg.log.Bounds()
	var scratch []byte
	var count, size int
	err := eachSoundBatch(tg.log, bounds.First, bounds.Committed, func(b protocol.Batch) error {
		records, err := b.Records(&scratch)
		for m := new(protocol.Message); err == nil && records.Next(m); {
			err = group.Apply(machines, now, m.Payload)
		}
		count, size = count+b.Count(), size+len(b)
		return err
	})
	tg.damaged, tg.lastRound = uint64(count) < bounds.Committed-bounds.First, bounds.First
	tg.allowance.Store(groupLogSlack - int64(size))
	return machines, err
}

// list returns the groups, in no order.
func (tg *topicGroups) list() []*Group {
	tg.mu.Lock()
	defer tg.mu.Unlock()
	return slices.Collect(maps.Values(tg.byName))
}

// release lets go of groups that have ended, so that a connection's hold on one keeps no other.
func (tg *topicGroups) release() {
	for _, g := range tg.list() {
		g.review()
	}
	tg.mu.Lock()
	defer tg.mu.Unlock()
	clear(tg.byName)
}

func (tg *topicGroups) known(name string) *Group {
	tg.mu.Lock()
	defer tg.mu.Unlock()
	return tg.byName[name]
}

func (tg *topicGroups) shapeOf(layout *topicLayout) *topicShape {
	if shape := tg.shape.Load(); shape != nil && shape.layout == layout {
		return shape
	}
	shape := &topicShape{layout: layout}
	for _, p := range layout.partitions {
		if p != nil {
			shape.all = append(shape.all, p.Number)
		}
	}
	for _, p := range layout.local {
		shape.local = append(shape.local, p.Number)
	}
	tg.shape.Store(shape)
	return shape
}

// append adds a record to the log, and returns the offset after it. It fails only if the term is over
// or the topic is gone. It asks no leave of the store, so that groups go on when the disk is full.
func (tg *topicGroups) append(record []byte) (next uint64, err error) {
	next, size, err := tg.term.appendRecord(tg.log, record)
	if err != nil {
		return 0, err
	}
	if tg.allowance.Add(-int64(size)) < 0 && tg.compacting.CompareAndSwap(false, true) {
		tg.term.Go(tg.compact)
	}
	return next, nil
}

// compact writes a snapshot of every group. Once they are committed, it drops all that came before the
// previous round.
func (tg *topicGroups) compact(ctx context.Context) {
	defer tg.compacting.Store(false)
	if !tg.compacted { // where an earlier term's last round began is not known
		tg.compacted = true
		tg.snapshotAll(ctx)
	}
	tg.snapshotAll(ctx)
}

func (tg *topicGroups) snapshotAll(ctx context.Context) {
	round, size := tg.log.Bounds().Next, 0
	for _, g := range tg.list() {
		size += g.snapshot()
	}
	tg.allowance.Store(max(groupLogSlack, 4*int64(size)))
	if tg.term.Wait(ctx, tg.log, tg.log.Bounds().Next) == nil {
		tg.log.Trim(tg.lastRound)
		tg.lastRound = round
	}
}
