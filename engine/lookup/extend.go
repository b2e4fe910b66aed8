package lookup

import (
	"bufio"
	"errors"
	"io"
	"slices"

	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Extend makes the first piece that a loaded index lacks, and reports whether it may lack more.
func (x *Index) Extend() (more bool, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	pieces, ok := x.current()
	if !ok {
		return false, nil
	}
	bounds := x.log.Bounds()
	x.Expire(bounds.First)
	if err := errors.Join(x.keepSound(after(pieces, bounds.First)), x.all.store.Admit(0)); err != nil {
		return false, err
	}
	pieces = *x.pieces.Load()
	from, until := endOf(pieces, bounds.First), bounds.Committed
	at := len(pieces) - len(after(pieces, from))
	if at < len(pieces) {
		until = min(until, pieces[at].From)
	}
	spans := x.log.Segments()
	i := slices.IndexFunc(spans, func(span log.Span) bool { return span.Base <= from && from < span.Next })
	if from >= until || i < 0 { // with no segment, retention has moved on
		return false, nil
	}
	p := &piece{header: header{From: from, Next: from}, segment: spans[i].Base}
	if at > 0 {
		p.BatchBefore = pieces[at-1].LastBatch
	}
	if err := x.build(p, min(until, spans[i].Next)); errors.Is(err, protocol.OutOfRange) {
		return true, nil
	} else if err != nil || p.Next == from {
		return false, err
	}
	x.replace(at, at, p) // searches can use it during the merge
	err = errors.Join(x.merge(at), x.digestSealed(*x.pieces.Load()))
	return err == nil, err
}

// replace puts a piece in the place of those from i up to j.
func (x *Index) replace(i, j int, p *piece) {
	pieces := slices.Replace(slices.Clone(*x.pieces.Load()), i, j, p)
	x.pieces.Store(&pieces)
}

var errPieceFull = errors.New("the piece is full")

// build stretches an empty piece over the log, or over the damage at which it begins.
func (x *Index) build(p *piece, until uint64) error {
	limits, size, g := x.all.limits, 0, &gatherer{all: x.all}
	err := x.log.Each(p.From, until, func(b protocol.Batch) error {
		if len(g.entries) >= limits.PieceTerms || size >= limits.PieceBytes || p.Next-p.From > positionMask {
			return errPieceFull
		}
		if err := g.addBatch(b, p.Next-p.From); err != nil {
			return err
		}
		p.Next, p.LastBatch, p.Epoch, size = b.Next(), le.Uint32(b), b.Epoch(), size+len(b)
		return nil
	})
	if p.Next > p.From {
		return x.save(p, g.entries) // whatever else stopped the reading will be met again by the next piece
	}
	if damage, ok := errors.AsType[*protocol.Error](err); ok && damage.Code == protocol.Corrupt && damage.Next > p.From {
		p.Next, p.isDamage = min(damage.Next, until), true
		return nil
	}
	return err
}

func (x *Index) save(p *piece, entries []uint64) error {
	p.path = x.path(p.segment, p.From, pieceSuffix)
	return x.all.write(&p.file, func(w *bufio.Writer) error {
		_, err := w.Write(p.encode(entries, x.all.limits.BloomBits))
		return err
	})
}

// merge makes one of a piece and those before it that are not much larger.
func (x *Index) merge(at int) error {
	const fewTerms = 512
	pieces := *x.pieces.Load()
	last, start := pieces[at], at
	terms := int(last.Terms)
	for ; start > 0 && !last.isDamage; start-- {
		earlier := pieces[start-1]
		if n := int(earlier.Terms); earlier.segment != last.segment || earlier.isDamage || last.Next-earlier.From > positionMask ||
			n > 2*terms+fewTerms || n+terms > x.all.limits.PieceTerms {
			break
		}
		terms += int(earlier.Terms)
	}
	if start == at {
		return nil
	}
	parts, entries := pieces[start:at+1], make([]uint64, 0, terms)
	whole := &piece{header: last.header, segment: last.segment}
	whole.From, whole.BatchBefore = parts[0].From, parts[0].BatchBefore
	for _, p := range parts {
		err := x.all.use(&p.file, func(r io.ReaderAt) (err error) {
			entries, err = p.appendEntries(entries, r, whole.From)
			return err
		})
		if err != nil {
			return err // the piece is marked, and the next Extend makes it again
		}
	}
	err := x.save(whole, entries)
	if err != nil {
		return err
	}
	x.replace(start, at+1, whole)
	parts[0].slot.Drop() // its file has been replaced
	for _, p := range parts[1:] {
		err = errors.Join(err, x.all.remove(&p.file))
	}
	return err
}
