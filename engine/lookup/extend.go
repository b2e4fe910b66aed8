package lookup

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

const suffix = ".keys"

// path names a piece's file: <segment>.<first offset>.keys.
func (x *Index) path(segment, from uint64) string {
	return x.log.SegmentPath(segment, fmt.Sprintf(".%d%s", from, suffix))
}

// Extend adds one piece to the index, from its file or else from the log, and reports whether there
// may be more to add. It leaves out about lag bytes at the end of the log.
func (x *Index) Extend(lag int64) (more bool, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	bounds := x.log.Bounds()
	pieces, err := x.prune(bounds.First)
	from := bounds.First
	if len(pieces) > 0 {
		from = pieces[len(pieces)-1].next
	}
	if err != nil || from >= bounds.Committed {
		return false, err
	}
	spans := x.log.Segments()
	i := slices.IndexFunc(spans, func(span log.Span) bool { return span.Base <= from && from < span.Next })
	if i < 0 {
		return false, nil // retention has moved on
	}
	span := spans[i]
	if !x.listed && (span.Sealed || span.Size >= lag) {
		if err := x.list(); err != nil {
			return false, err
		}
	}
	if p := x.load(span, from); p != nil {
		x.publish(pieces, p)
		return true, nil
	}
	until := min(span.Next, bounds.Committed)
	if len(x.saved) > 0 {
		until = min(until, x.saved[0])
	} else if left := float64(span.Size) * float64(until-from) / float64(span.Next-span.Base); !span.Sealed && left < float64(lag) {
		return false, nil
	}
	err = x.build(pieces, span.Base, from, until)
	if errors.Is(err, protocol.OutOfRange) {
		return true, nil
	}
	return err == nil, err
}

// Expire unmaps the pieces that retention has passed, so that their space comes back.
func (x *Index) Expire(first uint64) {
	if pieces := x.chain(); len(pieces) > 0 {
		drop(pieces[:len(pieces)-len(after(pieces, first))])
	}
}

// prune takes out of the chain what has expired, and all from the first piece that is wrong.
func (x *Index) prune(first uint64) (kept []*piece, err error) {
	all := x.chain()
	kept = after(all, first)
	x.Expire(first)
	wrong := -1
	if x.rewound(kept) {
		wrong = 0
	} else if x.faulty.Swap(false) {
		if wrong = slices.IndexFunc(kept, func(p *piece) bool { return p.bad.Load() }); wrong >= 0 {
			err = x.all.store.FS().Remove(x.path(kept[wrong].segment, kept[wrong].from))
		}
	}
	if wrong >= 0 {
		drop(kept[wrong:])
		kept, x.listed, x.saved = kept[:wrong], false, nil
	}
	if len(kept) < len(all) {
		x.pieces.Store(&kept)
	}
	return kept, err
}

func (x *Index) publish(pieces []*piece, last *piece) {
	pieces = append(slices.Clip(pieces), last)
	x.pieces.Store(&pieces)
}

func (x *Index) list() error {
	entries, err := x.all.store.FS().List(x.log.Dir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		name, isPiece := strings.CutSuffix(entry.Name, suffix)
		_, digits, _ := strings.Cut(name, ".")
		if from, err := strconv.ParseUint(digits, 10, 64); isPiece && err == nil {
			x.saved = append(x.saved, from)
		}
	}
	slices.Sort(x.saved)
	x.listed = true
	return nil
}

// load returns the saved piece that covers an offset, if there is one and it is of this very segment.
func (x *Index) load(span log.Span, from uint64) *piece {
	n, _ := slices.BinarySearch(x.saved, from+1)
	if n == 0 {
		return nil
	}
	start := x.saved[n-1]
	x.saved = x.saved[n:]
	p := &piece{segment: span.Base}
	held, err := x.all.open.Acquire(&p.slot, func() (*table, error) { return openTable(x.all.store.FS(), x.path(span.Base, start)) })
	if err != nil {
		return nil
	}
	p.header = held.Value.header
	held.Release()
	fits := false
	if p.from == start && from < p.next && p.next <= span.Next {
		err = x.log.Each(p.next-1, p.next, func(b protocol.Batch) error {
			fits = b.Next() == p.next && le.Uint32(b) == p.lastBatch
			return nil
		})
	}
	if err != nil || !fits {
		p.slot.Drop()
		return nil
	}
	return p
}

var errPieceFull = errors.New("the piece is full")

// build makes the next piece from the log.
func (x *Index) build(pieces []*piece, segment, from, until uint64) error {
	if err := x.all.store.Admit(0); err != nil {
		return err
	}
	x.all.building <- struct{}{}
	defer func() { <-x.all.building }()

	limits, size := x.all.limits, 0
	p, g := &piece{header: header{from: from, next: from}, segment: segment}, &gatherer{all: x.all}
	err := x.log.Each(from, until, func(b protocol.Batch) error {
		if len(g.entries) >= limits.PieceTerms || size >= limits.PieceBytes || p.next-from > positionMask {
			return errPieceFull
		}
		if err := g.addBatch(b, p.next-from); err != nil {
			return err
		}
		p.next, p.lastBatch, p.epoch, size = b.Next(), le.Uint32(b), b.Epoch(), size+len(b)
		return nil
	})
	if p.next == from {
		damage, ok := errors.AsType[*protocol.Error](err)
		if !ok || damage.Code != protocol.Corrupt || damage.Next <= from {
			return err
		}
		p.next = damage.Next
		x.publish(pieces, p)
		return nil
	}
	// Whatever else stopped the reading will be met again by the next piece.
	return x.save(pieces, p, g.entries)
}

// save writes a piece, which takes in those before it that are not much larger.
func (x *Index) save(pieces []*piece, p *piece, fresh []uint64) error {
	keep, terms, from := len(pieces), len(fresh), p.from
	for ; keep > 0; keep-- {
		earlier := pieces[keep-1]
		if n := int(earlier.terms); earlier.segment != p.segment || earlier.isGap() || p.next-earlier.from > positionMask ||
			n > 2*terms+bucketTerms || n+terms > x.all.limits.PieceTerms {
			break
		}
		terms, from = terms+int(earlier.terms), earlier.from
	}
	entries, absorbed := fresh, pieces[keep:]
	if len(absorbed) > 0 {
		entries = make([]uint64, 0, terms)
		for _, earlier := range absorbed {
			err := x.use(earlier, func(t *table) (err error) {
				entries, err = t.appendEntries(entries, from)
				return err
			})
			if err != nil {
				return err // the piece is marked, and the next Extend starts again from there
			}
		}
		for _, entry := range fresh {
			entries = append(entries, entry+p.from-from)
		}
	}
	p.from, p.terms, p.bloomWords = from, uint32(terms), uint32(terms*x.all.limits.BloomBits/64+1)
	fsys := x.all.store.FS()
	err := replace(fsys, x.path(p.segment, p.from), p.encode(entries))
	if err != nil {
		return err
	}
	x.publish(pieces[:keep], p)
	drop(absorbed)
	for _, earlier := range absorbed {
		if earlier.from != p.from {
			err = errors.Join(err, fsys.Remove(x.path(earlier.segment, earlier.from)))
		}
	}
	return err
}

// replace puts a file in place without a sync: one that is torn fails its checksums and is made again.
func replace(fsys disk.FS, name string, data []byte) error {
	temporary := name + disk.TemporarySuffix
	f, err := fsys.Create(temporary)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	if err = errors.Join(err, f.Truncate(int64(len(data))), f.Close()); err != nil {
		return errors.Join(err, fsys.Remove(temporary))
	}
	return fsys.Rename(temporary, name)
}
