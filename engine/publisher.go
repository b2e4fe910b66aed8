package engine

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Publisher turns the messages that one connection sends together into one batch for each partition,
// and reports on them all at once. It is not safe for concurrent use.
type Publisher struct {
	session *Session
	current *Publication
	keyless *Partition   // where keyless messages go until the next Flush
	detours atomic.Int32 // batches for local partitions that are being forwarded
}

// Publication is what a Publisher gathered between two flushes.
type Publication struct {
	broker    *Broker
	entries   []entry
	batches   []*stagedBatch // those beyond its length are spare
	open      map[lane]*stagedBatch
	last      *stagedBatch
	size      int
	started   time.Time
	remaining atomic.Int32
	listener  Listener
}

// Listener hears, on any goroutine, that all of a publication has its outcome. It must not wait or
// keep the publication.
type Listener interface {
	Published(*Publication)
}

// lane is a log into which a connection's messages go in order.
type lane struct {
	partition *Partition
	delayed   bool
}

type stagedBatch struct {
	lane
	publication *Publication
	builder     *protocol.Builder // nil once it is stored, and for a client's own batch
	movable     bool              // no message needs this partition
	receipt     protocol.Receipt
	err         error
}

type entry struct {
	batch *stagedBatch
	index int // in the batch, or wholeBatch
	due   protocol.Due
	note  uint64
}

const (
	wholeBatch = -1
	// stagedBatchSize keeps a batch small enough to be read for the sake of one message.
	stagedBatchSize = 256 << 10
)

var publications = sync.Pool{New: func() any { return &Publication{open: map[lane]*stagedBatch{}} }}

// Place chooses a message's partition. Keyless messages stay together until the next Flush.
func (p *Publisher) Place(t *Topic, m *protocol.Message) (partition *Partition, err error) {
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
	if term == nil || term.broker.refusal.Load() != nil {
		return true // it will be forwarded or refused
	}
	in, err := partition.intake(delayed)
	return err != nil || in.ready(term) && !term.broker.store.Busy()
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
	return term.broker.store.WaitForRoom(ctx)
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
		pub.open[to], pub.last = staged, staged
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
		p.current.broker, p.current.started = p.session.broker, time.Now()
		p.current.remaining.Store(1) // until Flush
	}
	return p.current
}

func (p *Publisher) storeBuilt(staged *stagedBatch) {
	pub, builder := p.current, staged.builder
	defer returnBuilder(builder)
	delete(pub.open, staged.lane)
	staged.builder, pub.last = nil, nil

	b := builder.Finish(protocol.Uncompressed)
	// While the mastership moves, a local batch goes the long way too, and later ones must not pass it.
	if term := staged.partition.lead(); term != nil && pub.broker.refusal.Load() == nil && p.detours.Load() == 0 && staged.isReady(term) {
		err := staged.store(term, b)
		if err == nil {
			return
		}
		if pub.broker.options.Cluster == nil || !errors.Is(err, protocol.NotMaster) {
			staged.Stored(err)
			return
		}
	}
	detour := int32(0)
	if staged.partition.IsLocal() && pub.broker.options.Cluster != nil {
		detour = 1
	}
	p.detours.Add(detour)
	pub.broker.cluster.Forward(staged.partition, bytes.Clone(b), staged.movable, func(receipt protocol.Receipt, err error) {
		p.detours.Add(-detour)
		staged.receipt = receipt
		staged.Stored(err)
	})
}

func (pub *Publication) find(to lane) *stagedBatch {
	if pub.last == nil || pub.last.lane != to {
		pub.last = pub.open[to]
	}
	return pub.last
}

func (pub *Publication) stage(to lane) *stagedBatch {
	n := len(pub.batches)
	if n < cap(pub.batches) && pub.batches[:n+1][n] != nil {
		pub.batches = pub.batches[:n+1]
	} else {
		pub.batches = append(pub.batches, new(stagedBatch))
	}
	pub.remaining.Add(1)
	staged := pub.batches[n]
	staged.lane, staged.publication = to, pub
	return staged
}

// isReady is false if the term began after the first message was added.
func (s *stagedBatch) isReady(term *Term) bool {
	in, err := s.partition.intake(s.delayed)
	return err != nil || in.ready(term)
}

// store returns the error of a batch that was not appended. Any other's outcome comes by Stored.
func (s *stagedBatch) store(term *Term, b protocol.Batch) error {
	in, err := s.partition.intake(s.delayed)
	var next uint64
	if err == nil {
		s.receipt, next, err = in.store(term, b)
	}
	if err != nil {
		return err
	}
	if s.delayed {
		term.delays.stored(s.partition)
	}
	term.AwaitPublished(in.log, next, s)
	return nil
}

// Stored implements log.Waiter.
func (s *stagedBatch) Stored(err error) {
	s.err = err
	s.publication.settle()
}

func (pub *Publication) settle() {
	if pub.remaining.Add(-1) > 0 {
		return
	}
	pub.listener.Published(pub)
	if observe := pub.broker.options.OnPublish; observe != nil {
		observe(time.Since(pub.started))
	}
	for _, staged := range pub.batches {
		*staged = stagedBatch{}
	}
	pub.entries, pub.batches, pub.size, pub.listener, pub.broker = pub.entries[:0], pub.batches[:0], 0, nil, nil
	publications.Put(pub)
}

// Outcome is what became of one message.
type Outcome struct {
	Note      uint64
	Err       *protocol.Error
	Partition int
	Offset    uint64
	Duplicate bool
	Due       int64 // Unix milliseconds, if the message is delayed

	receipt *protocol.Receipt // of a client's own batch
}

// Outcomes yields the outcome of each message, in the order in which they were added. Each is valid
// until the next.
func (pub *Publication) Outcomes() iter.Seq[*Outcome] {
	return func(yield func(*Outcome) bool) {
		var o Outcome
		for _, e := range pub.entries {
			receipt := &e.batch.receipt
			o = Outcome{Note: e.note, Partition: receipt.Partition}
			switch {
			case e.batch.err != nil:
				o.Err = refusal(e.batch.err)
			case e.index == wholeBatch:
				o.receipt = receipt
			default:
				o.Offset, o.Duplicate = receipt.Position(e.index)
				o.Due = e.due.Resolve(receipt.Time)
			}
			if !yield(&o) {
				return
			}
		}
	}
}
