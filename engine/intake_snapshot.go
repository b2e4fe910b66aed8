package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"path"

	"github.com/imagomq/imago/engine/dedupe"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// A snapshot is the sealed file "dedupe" in the log's folder: a u64, the offset up to which it is
// good, and then what dedupe.State.Snapshot wrote. It covers only committed batches.
const (
	snapshotName = "dedupe"
	// snapshotLag is how much of a log, besides its last segment, may have to be replayed.
	snapshotLag = 64 << 20
)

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
