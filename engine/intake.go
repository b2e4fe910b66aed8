package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine/dedupe"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// intake is the one way into a log of messages. It drops retries and repeated ids, by a state that is
// rebuilt from the log itself: from a snapshot, and then from the batches after it.
//
// The snapshot is the sealed file "dedupe" in the log's folder: a u64, the offset up to which it is
// good, and then what dedupe.State.Snapshot wrote. It covers only committed batches.
type intake struct {
	partition *Partition
	log       *log.Log

	mu    sync.Mutex
	term  atomic.Pointer[Term] // for which state is loaded; written under mu
	state *dedupe.State

	slowMu sync.Mutex // one load or snapshot at a time; taken before mu
	saved  uint64     // the snapshot's offset, once it has been read
}

const (
	snapshotName = "dedupe"
	// snapshotLag is how much of a log, besides its last segment, may have to be replayed.
	snapshotLag = 64 << 20
)

func (in *intake) broker() *Broker { return in.partition.Topic.broker }

func (in *intake) window() time.Duration {
	return time.Duration(in.partition.Topic.Definition().Settings.DedupeWindow)
}

// ready reports whether store can be called in this term without a load that waits.
func (in *intake) ready(term *Term) bool {
	if in.term.Load() == term {
		return true
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.term.Load() != term && in.log.Bounds().Next == 0 {
		in.adopt(term, dedupe.New(in.window(), in.broker().idBudget))
	}
	return in.term.Load() == term
}

// adopt replaces the state. The caller holds mu.
func (in *intake) adopt(term *Term, state *dedupe.State) {
	if term != nil && term.Err() != nil {
		state.Close()
		return
	}
	if in.state != nil {
		in.broker().counters.cutShort.Add(in.state.CutShort())
		in.state.Close()
	}
	in.state = state
	in.term.Store(term)
}

func (in *intake) load(ctx context.Context, term *Term) error {
	if in.ready(term) {
		return nil
	}
	if err := term.Settle(ctx, in.log); err != nil {
		return err
	}
	in.slowMu.Lock()
	defer in.slowMu.Unlock()
	if in.term.Load() == term {
		return nil
	}
	state, _, err := in.rebuild()
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.adopt(term, state)
	return term.Err()
}

// rebuild returns the state as of the committed offset, and that offset. The caller holds slowMu.
func (in *intake) rebuild() (state *dedupe.State, end uint64, err error) {
	b := in.broker()
	snapshot, err := in.readSnapshot()
	if err != nil {
		return nil, 0, err
	}
	if state, err = dedupe.Restore(snapshot, in.window(), b.idBudget); err != nil {
		state, in.saved = dedupe.New(in.window(), b.idBudget), 0
	}
	end = max(in.saved, in.log.Committed())
	var scratch []byte
	err = eachSoundBatch(in.log, in.saved, end, func(batch protocol.Batch) error {
		records, err := recordsIfIDs(batch, &scratch)
		if err == nil {
			state.Replay(batch, records)
		}
		return err
	})
	if err != nil {
		state.Close()
		return nil, 0, err
	}
	state.Expire(b.now().UnixMilli())
	return state, end, nil
}

// eachSoundBatch is Log.Each, but passes over what has expired or is damaged. The log reports damage.
func eachSoundBatch(l *log.Log, from, until uint64, visit func(protocol.Batch) error) error {
	for {
		err := l.Each(from, until, visit)
		gap, ok := errors.AsType[*protocol.Error](err)
		switch {
		case !ok:
			return err
		case gap.Code == protocol.OutOfRange && gap.First > from:
			from = gap.First
		case gap.Code == protocol.Corrupt && gap.Next > from:
			from = gap.Next
		default:
			return gap
		}
	}
}

func recordsIfIDs(b protocol.Batch, scratch *[]byte) (protocol.Records, error) {
	if !b.Has(protocol.HasIDs) {
		return nil, nil
	}
	return b.Records(scratch)
}

// readSnapshot returns nil if there is none that can be used. The caller holds slowMu.
func (in *intake) readSnapshot() ([]byte, error) {
	in.saved = 0
	data, err := disk.ReadSealed(in.broker().store.FS(), path.Join(in.log.Dir(), snapshotName))
	if errors.Is(err, disk.ErrDamaged) {
		in.broker().logger.Warn("rebuilding a damaged snapshot from its log", "error", err)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(data) < 8 || binary.LittleEndian.Uint64(data) > in.log.Bounds().Next {
		return nil, nil
	}
	in.saved = binary.LittleEndian.Uint64(data)
	return data[8:], nil
}

// store appends what is new in a valid batch. The receipt holds once the log has committed up to next.
func (in *intake) store(term *Term, b protocol.Batch) (receipt protocol.Receipt, next uint64, err error) {
	p, broker := in.partition, in.broker()
	scratch := borrowBuffer()
	defer returnBuffer(scratch)
	records, err := recordsIfIDs(b, scratch)
	if err != nil {
		return receipt, 0, err
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	if in.term.Load() != term {
		return receipt, 0, p.errNotLed()
	}
	origin := b.Origin()
	// A retry gets its receipt even if it would be refused now.
	if isRetry := origin.Producer != 0 && origin.Sequence <= in.state.LastSequence(origin.Producer); !isRetry {
		if err := in.check(b, origin); err != nil {
			return receipt, 0, err
		}
	}
	bounds := in.log.Bounds()
	now := max(broker.now().UnixMilli(), bounds.LastTime)
	in.state.SetWindow(in.window())
	verdict, err := in.state.Admit(b, records, bounds.Next, now)
	if err != nil {
		return receipt, 0, err
	}
	receipt, next = verdict.Receipt, bounds.Next
	stored := 0
	if batch := verdict.Store; batch != nil {
		if err := term.Append(in.log, batch); err != nil {
			return receipt, 0, err
		}
		stored, next, now = batch.Count(), batch.Next(), batch.Time()
		p.Topic.countIn(stored, len(batch))
	}
	if stored < b.Count() {
		broker.counters.duplicates.Add(uint64(b.Count() - stored))
	}
	if receipt.Partition = p.Number; b.Has(protocol.Delayed) && receipt.Time == 0 {
		receipt.Time = now
	}
	return receipt, next, nil
}

func (in *intake) check(b protocol.Batch, origin protocol.Origin) error {
	if origin.Producer >= protocol.FirstMover {
		return nil // a move must not wait for room on the disk, as groups wait for it
	}
	p, t := in.partition, in.partition.Topic
	if why := t.broker.refusal.Load(); why != nil {
		return why
	}
	if t.broker.cluster.Brokers()[p.Shard].Draining && !slices.Contains(t.Definition().Keyed, p.Number) {
		return protocol.Unavailable.Errorf("the shard of partition %d is being retired; publish to another", p.Number)
	}
	if origin.KeyVersion != 0 && origin.KeyVersion != t.Definition().KeyVersion {
		return protocol.StaleKeys.Errorf("the keys of %s were placed by another map; TOPIC ROUTE gives the present one", t.Name)
	}
	return in.broker().store.Admit(len(b))
}

func (in *intake) lastSequence(term *Term, producer uint64) (uint64, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.term.Load() != term {
		return 0, in.partition.errNotLed()
	}
	return in.state.LastSequence(producer), nil
}

// trim expires the log below an offset, having first saved what the state learned from that part.
func (in *intake) trim(ctx context.Context, offset uint64) error {
	if offset <= in.log.Bounds().First {
		return nil
	}
	err := in.saveBeyond(ctx, offset)
	if err != nil && !disk.IsFull(err) { // on a full disk, freeing space matters more
		return err
	}
	in.log.Trim(offset)
	return nil
}

// saveBeyond makes a snapshot, unless the last one reaches an offset.
func (in *intake) saveBeyond(ctx context.Context, offset uint64) error {
	in.slowMu.Lock()
	defer in.slowMu.Unlock()
	if in.saved < offset {
		if _, err := in.readSnapshot(); err != nil {
			return err
		}
	}
	if in.saved >= offset {
		return nil
	}
	data, end, err := in.snapshot(ctx)
	if err != nil {
		return err
	}
	binary.LittleEndian.PutUint64(data, end)
	t := in.partition.Topic
	if err := disk.WriteFile(t.broker.store.FS(), path.Join(in.log.Dir(), snapshotName), disk.Seal(data)); err != nil {
		return errors.Join(t.Err(), err)
	}
	in.saved = end
	return nil
}

// snapshot leaves room for the offset at the start of data.
func (in *intake) snapshot(ctx context.Context) (data []byte, end uint64, err error) {
	data = make([]byte, 8)
	in.mu.Lock()
	term := in.term.Load()
	live := term != nil && term.Err() == nil
	if live {
		data, end = in.state.Snapshot(data), in.log.Bounds().Next
	}
	in.mu.Unlock()
	if live {
		ctx, cancel := context.WithTimeout(ctx, commitPatience)
		defer cancel()
		return data, end, term.Wait(ctx, in.log, end)
	}
	state, end, err := in.rebuild()
	if err != nil {
		return nil, 0, err
	}
	defer state.Close()
	return state.Snapshot(data), end, nil
}

// upkeep frees what the state no longer needs, and keeps the snapshot near the end of the log.
func (in *intake) upkeep(ctx context.Context) error {
	in.mu.Lock()
	if term := in.term.Load(); term != nil && term.Err() != nil {
		in.adopt(nil, nil)
	} else if term != nil {
		in.state.Expire(in.broker().now().UnixMilli())
	}
	in.mu.Unlock()

	spans := in.log.Segments()
	for i, lag := len(spans)-2, int64(0); i >= 0; i-- {
		if lag += spans[i].Size; lag >= snapshotLag {
			return in.saveBeyond(ctx, min(spans[i].Next, in.log.Committed()))
		}
	}
	return nil
}

// close gives back the state's memory, for a topic that is deleted.
func (in *intake) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.adopt(nil, nil)
}

func (in *intake) cutShort() uint64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.state == nil {
		return 0
	}
	return in.state.CutShort()
}
