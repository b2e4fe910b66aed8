package log

import (
	"bytes"
	"iter"

	"github.com/imagomq/imago/protocol"
)

// Run is whole batches, one after another, whose headers are sound.
type Run []byte

// Cut returns the first batch of a run that is not empty, and those after it.
func (r Run) Cut() (first protocol.Batch, rest Run) {
	size := protocol.Batch(r).Size()
	return protocol.Batch(r[:size:size]), r[size:]
}

// All yields each batch.
func (r Run) All() iter.Seq[protocol.Batch] {
	return func(yield func(protocol.Batch) bool) {
		for rest := r; len(rest) > 0; {
			var b protocol.Batch
			if b, rest = rest.Cut(); !yield(b) {
				return
			}
		}
	}
}

// place is where a batch begins in a segment.
type place struct {
	at     int64
	offset uint64
}

// walker steps through a segment by its batches' headers.
type walker struct {
	data []byte
	mark uint32
	end  uint64 // the offset after the segment's last message
	place
}

// batch returns the batch at the walker's place, if its header is sound and it belongs there.
func (w *walker) batch() (protocol.Batch, bool) {
	b, ok := w.batchAt(w.at)
	return b, ok && b.Offset() == w.offset
}

func (w *walker) batchAt(at int64) (protocol.Batch, bool) {
	if at < 0 || at > int64(len(w.data)) {
		return nil, false
	}
	b, ok := protocol.FirstBatch(w.data[at:])
	return b, ok && b.Mark() == w.mark && b.Offset() < b.Next() && b.Next() <= w.end
}

func (w *walker) pass(b protocol.Batch) { w.place = place{w.at + int64(len(b)), b.Next()} }

// step moves past one batch or one stretch of damage, and reports whether it was a whole, sound batch.
func (w *walker) step() (sound bool) {
	b, ok := w.batch()
	if !ok {
		w.skipDamage()
		return false
	}
	w.pass(b)
	return b.BodyIntact()
}

// skipDamage moves on to the next sound header, or to the end of the segment.
func (w *walker) skipDamage() {
	mark := le.AppendUint32(nil, w.mark)
	for at := w.at; at+protocol.HeaderSize <= int64(len(w.data)); at++ {
		skip := bytes.Index(w.data[at+protocol.MarkPosition:], mark)
		if skip < 0 {
			break
		}
		at += int64(skip)
		// A batch of this log inside a payload is an older one.
		if b, ok := w.batchAt(at); ok && b.Offset() > w.offset {
			w.place = place{at, b.Offset()}
			return
		}
	}
	w.place = place{int64(len(w.data)), w.end}
}
