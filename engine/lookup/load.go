package lookup

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Load takes in the pieces that are on disk, by their headers alone. It does nothing if they are in.
func (x *Index) Load() error {
	if _, ok := x.current(); ok {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if _, ok := x.current(); ok {
		return nil
	}
	x.Close()
	entries, err := x.all.store.FS().List(x.log.Dir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	saved := x.readPieces(entries)
	x.markMisfits(saved)
	return x.keepSound(saved)
}

// readPieces returns in order those that have not expired.
func (x *Index) readPieces(entries []disk.Entry) (saved []*piece) {
	dir, first := x.log.Dir(), x.log.Bounds().First
	copies := map[uint64]*piece{}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name, digestSuffix) {
			continue
		}
		d := &digest{file: file{path: path.Join(dir, entry.Name)}}
		headers, err := x.all.readHeaders(d, entry.Size)
		if err != nil {
			_ = x.all.remove(&d.file) // if it stays, it fails again
			continue
		}
		for _, h := range headers {
			copies[h.From] = &piece{header: h}
			copies[h.From].digest.Store(d)
		}
	}
	for _, entry := range entries {
		segment, from, ok := parsePieceName(entry.Name)
		if !ok {
			continue
		}
		p := copies[from]
		if delete(copies, from); p == nil || p.size() != entry.Size {
			p = new(piece)
		}
		if p.segment, p.path = segment, path.Join(dir, entry.Name); p.digest.Load() == nil {
			_ = x.all.use(&p.file, func(r io.ReaderAt) error { return p.read(r, entry.Size) }) // which marks it
		}
		if p.bad.Load() || p.Next > first {
			saved = append(saved, p)
		}
	}
	slices.SortFunc(saved, func(a, b *piece) int { return cmp.Compare(a.From, b.From) })
	return saved
}

func parsePieceName(name string) (segment, from uint64, ok bool) {
	numbers, ok := strings.CutSuffix(name, pieceSuffix)
	first, second, _ := strings.Cut(numbers, ".")
	segment, err := strconv.ParseUint(first, 10, 64)
	from, secondErr := strconv.ParseUint(second, 10, 64)
	return segment, from, ok && err == nil && secondErr == nil
}

// markMisfits marks as bad the pieces that a merge left behind, and those of other messages.
func (x *Index) markMisfits(saved []*piece) {
	end := uint64(0)
	for _, p := range saved {
		if p.bad.Load() || p.From < end {
			p.bad.Store(true)
		} else {
			end = p.Next
		}
	}
	// A log changes only at its end, so a piece that fits vouches for the one that it was made after.
	later := new(piece)
	for _, p := range slices.Backward(saved) {
		if !p.bad.Load() && (p.Next == later.From && p.LastBatch == later.BatchBefore || x.fits(p)) {
			later = p
		} else {
			p.bad.Store(true)
		}
	}
}

// fits reports whether the log has the batch with which a piece ends. A replica that has just started
// may not know yet that it is committed.
func (x *Index) fits(p *piece) (fits bool) {
	err := x.log.ReadWritten(p.Next-1, p.Next, 0, func(run log.Run) error {
		fits = protocol.Batch(run).Next() == p.Next && le.Uint32(run) == p.LastBatch
		return nil
	})
	return err == nil && fits
}

// keepSound makes the index those of the pieces that are not bad, and removes the files of the others.
// A digest goes too, as it may be what is wrong.
func (x *Index) keepSound(pieces []*piece) (failures error) {
	var sound []*piece
	for _, p := range pieces {
		if !p.bad.Load() {
			sound = append(sound, p)
			continue
		}
		if d := p.soundDigest(); d != nil {
			failures = errors.Join(failures, x.all.remove(&d.file))
		}
		failures = errors.Join(failures, x.all.remove(&p.file))
	}
	x.pieces.Store(&sound)
	return failures
}
