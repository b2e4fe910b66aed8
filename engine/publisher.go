package engine

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Publisher turns the messages that one connection sends together into one batch for each partition,
// and reports on them all at once. It is not safe for concurrent use.
type Publisher struct {
	broker  *Broker
	current *Publication
	keyless *Partition   // where keyless messages go until the next Flush
	detours atomic.Int32 // batches for local partitions that are being forwarded
}

// place chooses a message's partition. Keyless messages stay together until the next Flush.
func (p *Publisher) place(t *Topic, m *protocol.Message) (partition *Partition, err error) {
	if key := m.Placement(); len(key) > 0 {
		return t.PartitionFor(key)
	}
	if p.keyless == nil || p.keyless.Topic != t {
		p.keyless, err = t.NextPartition()
	}
	return p.keyless, err
}

// Ready reports whether a message can be added without waiting. If not, Flush and then Prepare.
func (p *Publisher) Ready(partition *Partition, delayed bool) bool {
	if p.current != nil && p.current.find(lane{partition, delayed}) != nil {
		return true
	}
	term := partition.lead()
	if term == nil || p.broker.publishRefusal.Load() != nil {
		return true // it will be forwarded or refused
	}
	in, err := partition.intake(delayed)
	return err != nil || in.ready(term) && !p.broker.store.Busy()
}

// Prepare waits until a message can be added.
func (p *Publisher) Prepare(partition *Partition, delayed bool) error {
	term := partition.lead()
	if term == nil {
		return nil
	}
	in, err := partition.intake(delayed)
	if err != nil {
		return err
	}
	// A request that has been read is served even in a drain, unless that takes too long.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := in.load(ctx, term); err != nil {
		return err
	}
	return p.broker.store.WaitForRoom(ctx)
}

// Add copies in a message that has been checked. If movable, it may go to another partition should
// this one's shard be down. The note comes back with the outcome.
func (p *Publisher) Add(partition *Partition, m *protocol.Message, movable bool, note uint64) {
	pub, to := p.publication(), lane{partition, m.Due != 0}
	staged := pub.find(to)
	if staged != nil && !staged.builder.Fits(m, stagedBatchSize) {
		p.storeBuilt(staged)
		staged = nil
	}
	if staged == nil {
		staged = pub.stage(to)
		staged.builder, staged.movable = borrowBuilder(), true
		pub.building(to)[partition], pub.last = staged, staged
	}
	pub.entries = append(pub.entries, entry{staged, staged.builder.Count(), m.Due, note})
	pub.size += m.Size()
	staged.movable = staged.movable && movable
	staged.builder.Add(m)
}

// addBatch stores a client's own valid batch.
func (p *Publisher) addBatch(partition *Partition, b protocol.Batch, note uint64) {
	pub, to := p.publication(), lane{partition, b.Has(protocol.Delayed)}
	if earlier := pub.find(to); earlier != nil {
		p.storeBuilt(earlier)
	}
	staged := pub.stage(to)
	pub.entries = append(pub.entries, entry{staged, wholeBatch, 0, note})
	pub.size += len(b)
	if term := partition.lead(); term == nil {
		staged.Stored(partition.errNotLed())
	} else if err := staged.store(term, b); err != nil {
		staged.Stored(err)
	}
}

// Size is about how many bytes have been added since the last Flush. It is 0 only if none were.
func (p *Publisher) Size() int {
	if p.current == nil {
		return 0
	}
	return p.current.size
}

// Flush stores what has been added, which must be something, and tells listener how it went.
func (p *Publisher) Flush(listener Listener) {
	pub := p.current
	for _, staged := range pub.batches {
		if staged.builder != nil {
			p.storeBuilt(staged)
		}
	}
	p.current, p.keyless, pub.listener = nil, nil, listener
	pub.settle()
}

func (p *Publisher) publication() *Publication {
	if p.current == nil {
		p.current = publications.Get().(*Publication)
		p.current.broker, p.current.started = p.broker, time.Now()
		p.current.remaining.Store(1) // until Flush
	}
	return p.current
}

func (p *Publisher) storeBuilt(staged *stagedBatch) {
	pub, builder := p.current, staged.builder
	defer returnBuilder(builder)
	delete(pub.building(staged.lane), staged.partition)
	staged.builder, pub.last = nil, nil

	b := builder.Finish(protocol.Uncompressed)
	// While the mastership moves, a local batch goes the long way too, and later ones must not pass it.
	if term := staged.partition.lead(); term != nil && p.broker.publishRefusal.Load() == nil && p.detours.Load() == 0 && staged.isReady(term) {
		err := staged.store(term, b)
		if err == nil {
			return
		}
		if !p.broker.clustered() || !errors.Is(err, protocol.NotMaster) {
			staged.Stored(err)
			return
		}
	}
	p.forward(staged, bytes.Clone(b))
}

// forward sends a batch by way of the cluster, which keeps it.
func (p *Publisher) forward(staged *stagedBatch, b protocol.Batch) {
	detour := int32(0)
	if staged.partition.IsLocal() && p.broker.clustered() {
		detour = 1
	}
	p.detours.Add(detour)
	p.broker.cluster.Forward(staged.partition, b, staged.movable, func(receipt protocol.Receipt, err error) {
		p.detours.Add(-detour)
		staged.receipt = receipt
		staged.Stored(err)
	})
}
