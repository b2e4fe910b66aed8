package delay

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
)

var le = binary.LittleEndian

// rank is a message's place in the order of delivery.
type rank struct {
	due    int64
	serial uint64 // the offset at which it was published
}

func (r rank) compare(other rank) int {
	if r.due != other.due {
		return cmp.Compare(r.due, other.due)
	}
	return cmp.Compare(r.serial, other.serial)
}

// mark says that of the messages published below an offset, those up to a rank are delivered.
type mark struct {
	below uint64
	upTo  rank
}

// progress is all that must be known to tell which messages of the log still wait.
type progress struct {
	// floors are the offsets below which all messages of each kind are delivered or carried.
	floors [kinds]uint64
	// marks rise in offset and fall in rank. There is one, unless the clock has gone back or a
	// delivery has stopped short of an earlier one.
	marks []mark
}

func (p *progress) floor() uint64 { return min(p.floors[published], p.floors[carried]) }

func (p *progress) delivered(r rank) bool {
	for _, m := range p.marks {
		if r.serial < m.below {
			return r.compare(m.upTo) <= 0
		}
	}
	return false
}

// with returns the progress after a delivery.
func (p *progress) with(latest mark) progress {
	marks := slices.DeleteFunc(slices.Clone(p.marks), func(m mark) bool { return m.upTo.compare(latest.upTo) <= 0 })
	if len(marks) == 0 || marks[len(marks)-1].below < latest.below {
		marks = append(marks, latest)
	}
	return progress{p.floors, marks}
}

// record is stored before each move. Whether the partition has that move then says which of its two
// halves holds, so no crash can come between a delivery and the knowledge of it. It is little-endian:
//
//	u64  sequence of the move
//	     before, and then after: u64 floor of each kind, u64 count of marks,
//	     and for each mark: u64 below, i64 due, u64 serial
type record struct {
	sequence      uint64
	before, after progress
}

func (r record) encode() []byte {
	data := le.AppendUint64(nil, r.sequence)
	for _, p := range []progress{r.before, r.after} {
		data = le.AppendUint64(le.AppendUint64(le.AppendUint64(data, p.floors[published]), p.floors[carried]), uint64(len(p.marks)))
		for _, m := range p.marks {
			data = le.AppendUint64(le.AppendUint64(le.AppendUint64(data, m.below), uint64(m.upTo.due)), m.upTo.serial)
		}
	}
	return data
}

var errMalformed = errors.New("the record of delivered messages is malformed")

func decodeRecord(data []byte) (r record, err error) {
	word := func() (w uint64) {
		if len(data) < 8 {
			err = errMalformed
			return 0
		}
		w, data = le.Uint64(data), data[8:]
		return w
	}
	r.sequence = word()
	for _, p := range []*progress{&r.before, &r.after} {
		p.floors = [kinds]uint64{word(), word()}
		for n := word(); n > 0 && err == nil; n-- {
			p.marks = append(p.marks, mark{word(), rank{int64(word()), word()}})
		}
	}
	if len(data) > 0 {
		err = errMalformed
	}
	return r, err
}

func (q *Queue) restore(ctx context.Context) error {
	data, err := q.host.Saved(ctx)
	if err != nil {
		return err
	}
	if q.sequence, err = q.host.LastMove(ctx); err != nil || data == nil {
		return err
	}
	r, err := decodeRecord(data)
	if q.progress = r.before; q.sequence >= r.sequence {
		q.progress = r.after
	}
	q.sequence = max(q.sequence, r.sequence)
	return err
}
