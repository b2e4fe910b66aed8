package protocol

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
)

// Receipt is the outcome of storing a batch: the +OK of a BPUB.
type Receipt struct {
	Partition int
	// Offset is that of the first message that was stored. The others follow it, without gaps.
	Offset uint64
	// Repeats are the messages left out because their ids were already stored, in batch order.
	Repeats []Repeat
	// Time is when a Delayed batch was stored, for Due.Resolve. Its offsets mean nothing to readers.
	Time int64
}

// Repeat is a message that was not stored again.
type Repeat struct {
	Index  int    // in the batch as it was sent
	Offset uint64 // of the first copy
}

// Position gives the offset of the batch's message i, and whether it is that of an earlier copy.
func (r *Receipt) Position(i int) (offset uint64, duplicate bool) {
	before, found := slices.BinarySearchFunc(r.Repeats, i, func(repeat Repeat, i int) int { return repeat.Index - i })
	if found {
		return r.Repeats[before].Offset, true
	}
	return r.Offset + uint64(i-before), false
}

// Receipt adds a receipt's fields. Repeats are written as repeats=index:offset,index:offset.
func (l Line) Receipt(r *Receipt) Line {
	l = l.Uint("partition", uint64(r.Partition)).Uint("offset", r.Offset)
	if r.Time != 0 {
		l = l.Time("time", r.Time)
	}
	for i, repeat := range r.Repeats {
		if i == 0 {
			l = l.name("repeats")
		} else {
			l = append(l, ',')
		}
		l = append(strconv.AppendInt(l, int64(repeat.Index), 10), ':')
		l = strconv.AppendUint(l, repeat.Offset, 10)
	}
	return l
}

// ParseReceipt reads the +OK of a BPUB.
func ParseReceipt(f *Frame) (Receipt, error) {
	o := f.Operands()
	r := Receipt{Partition: o.Int("partition", 0, 0, MaxPartitions), Offset: o.Uint("offset")}
	if o.Has("time") {
		r.Time = o.Time("time").UnixMilli()
	}
	if repeats, ok := f.Option("repeats"); ok {
		for pair := range bytes.SplitSeq(repeats, []byte(",")) {
			left, right, _ := bytes.Cut(pair, []byte(":"))
			index, leftOK := parseUint(left)
			offset, rightOK := parseUint(right)
			if !leftOK || !rightOK || index >= MaxBatchCount {
				return r, fmt.Errorf("the repeat %s is not index:offset", Excerpt(pair))
			}
			r.Repeats = append(r.Repeats, Repeat{int(index), offset})
		}
	}
	return r, o.Err()
}
