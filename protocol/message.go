package protocol

import (
	"encoding/binary"
	"iter"
	"math"
	"time"
)

// Message is one message of a batch. Its slices point into the batch, and an empty one means that
// the message has no such field.
//
// It is stored as a record:
//
//	uvarint  payload size << 1 | 1 if the five fields below are present
//	  string   key            (a string is a uvarint size and that many bytes)
//	  string   tag
//	  string   id
//	  string   headers        (pairs of strings)
//	  varint   due
//	bytes    payload
type Message struct {
	Payload      []byte
	Key, Tag, ID []byte
	Headers      Headers
	Due          Due
}

// Due is when a delayed message is delivered: if positive, a Unix time in milliseconds; if negative,
// that many milliseconds after the broker stores it; if zero, at once.
type Due int64

// DueAt is the first millisecond that is not before t.
func DueAt(t time.Time) Due { return Due(max(1, t.Add(time.Millisecond-1).UnixMilli())) }

// DueAfter is a delay of at least d.
func DueAfter(d time.Duration) Due {
	if d <= 0 {
		return 0
	}
	return -Due((d - 1).Milliseconds() + 1)
}

// Resolve gives the Unix millisecond at which a message stored in the millisecond given is due.
func (d Due) Resolve(stored int64) int64 {
	if d < 0 {
		return stored + 1 - int64(d) // stored is rounded down, and a message is never early
	}
	return int64(d)
}

// Headers is an encoded list of names and values. A name may repeat.
type Headers []byte

// Append adds a header.
func (h Headers) Append(name, value []byte) Headers {
	return appendString(appendString(h, name), value)
}

// All yields each name and value in order.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for name, value, rest := h.cut(); value != nil && yield(name, value); {
			name, value, rest = rest.cut()
		}
	}
}

// cut decodes the first header. Its value is nil if there is none.
func (h Headers) cut() (name, value []byte, rest Headers) {
	nameAt, nameEnd := stringAt(h, 0)
	valueAt, end := stringAt(h, nameEnd)
	if end > uint64(len(h)) {
		return nil, nil, nil
	}
	return h[nameAt:nameEnd:nameEnd], h[valueAt:end:end], h[end:]
}

// Get returns the first value of the header with exactly this name.
func (h Headers) Get(name string) (value []byte, ok bool) {
	for n, v := range h.All() {
		if string(n) == name {
			return v, true
		}
	}
	return nil, false
}

func (h Headers) check() error {
	count, size := 0, 0
	for ; len(h) > 0; count++ {
		var name, value []byte
		if name, value, h = h.cut(); value == nil {
			return Corrupt.Errorf("a message's headers are cut short")
		}
		if !isHeaderName(name) {
			return BadName.Errorf(`the header name %s must be printable ASCII without space, =, : or "`, Excerpt(name))
		}
		if size += len(name) + len(value); size > MaxHeaderSize {
			return TooLarge.Errorf("the header %s takes the message's headers past %d bytes", Excerpt(name), MaxHeaderSize)
		}
	}
	if count > MaxHeaders {
		return TooLarge.Errorf("the message has %d headers, and the limit is %d", count, MaxHeaders)
	}
	return nil
}

// Check holds the message to the limits, and names the part that breaks one.
func (m *Message) Check(maxPayload int) error {
	switch {
	case len(m.Payload) > maxPayload:
		return oversized("payload", len(m.Payload), maxPayload)
	case len(m.Key) > MaxKey:
		return oversized("key", len(m.Key), MaxKey)
	case len(m.Tag) > MaxTag:
		return oversized("tag", len(m.Tag), MaxTag)
	case len(m.ID) > MaxID:
		return oversized("id", len(m.ID), MaxID)
	case m.Due < DueAfter(MaxDelay):
		return TooLarge.Errorf("the delay is over the limit of 366d")
	case len(m.Headers) > 0:
		return m.Headers.check()
	}
	return nil
}

func oversized(what string, size, limit int) *Error {
	return TooLarge.Errorf("the %s has %d bytes, and the limit is %d", what, size, limit)
}

// Placement is what decides the message's partition: its key, or else its id, so that a repeat
// meets its original. It is empty if any partition will do.
func (m *Message) Placement() []byte {
	if len(m.Key) > 0 {
		return m.Key
	}
	return m.ID
}

// Size is an upper bound on the size of the message's record.
func (m *Message) Size() int {
	const sizes = 24
	return len(m.Payload) + len(m.Key) + len(m.Tag) + len(m.ID) + len(m.Headers) + sizes
}

func (m *Message) flags() (f Flags) {
	if len(m.Key) > 0 {
		f |= HasKeys
	}
	if len(m.Tag) > 0 {
		f |= HasTags
	}
	if len(m.ID) > 0 {
		f |= HasIDs
	}
	if len(m.Headers) > 0 {
		f |= HasHeaders
	}
	if m.Due != 0 {
		f |= Delayed
	}
	return f
}

func (m *Message) appendRecord(dst []byte, withFields bool) []byte {
	size := uint64(len(m.Payload)) << 1
	if !withFields {
		return append(binary.AppendUvarint(dst, size), m.Payload...)
	}
	dst = binary.AppendUvarint(dst, size|1)
	dst = appendString(appendString(appendString(appendString(dst, m.Key), m.Tag), m.ID), m.Headers)
	return append(binary.AppendVarint(dst, int64(m.Due)), m.Payload...)
}

func appendString(dst, s []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// Records is the uncompressed body of a batch, or what is left of it.
type Records []byte

// Next decodes the first record into m and moves past it. It returns false at the end, and at a
// malformed record, which it does not consume.
func (rs *Records) Next(m *Message) bool {
	size, n := binary.Uvarint(*rs)
	if n <= 0 {
		return false
	}
	var ok bool
	rest := (*rs)[n:]
	if size&1 == 0 {
		m.Key, m.Tag, m.ID, m.Headers, m.Due = nil, nil, nil, nil, 0
	} else if rest, ok = m.readFields(rest); !ok {
		return false
	}
	if size >>= 1; size > uint64(len(rest)) {
		return false
	}
	m.Payload, *rs = rest[:size:size], rest[size:]
	return true
}

func (m *Message) readFields(data []byte) (rest []byte, ok bool) {
	key, keyEnd := stringAt(data, 0)
	tag, tagEnd := stringAt(data, keyEnd)
	const noMore = "\x00\x00\x00" // no id, headers or due time, as is usual; one look spares a chain of three
	if rest = data[min(tagEnd, uint64(len(data))):]; len(rest) >= len(noMore) && string(rest[:len(noMore)]) == noMore {
		m.Key, m.Tag, m.ID, m.Headers, m.Due = data[key:keyEnd:keyEnd], data[tag:tagEnd:tagEnd], nil, nil, 0
		return rest[len(noMore):], true
	}
	id, idEnd := stringAt(data, tagEnd)
	headers, end := stringAt(data, idEnd)
	if end >= uint64(len(data)) {
		return nil, false
	}
	m.Key, m.Tag, m.ID, m.Headers = data[key:keyEnd:keyEnd], data[tag:tagEnd:tagEnd], data[id:idEnd:idEnd], data[headers:end:end]
	due, n := binary.Varint(data[end:])
	m.Due = Due(due)
	return data[int(end)+max(n, 0):], n > 0
}

// Take moves past n records and returns them.
func (rs *Records) Take(n int) Records {
	all := *rs
	var m Message
	for n > 0 && rs.Next(&m) {
		n--
	}
	return all[:len(all)-len(*rs)]
}

// stringAt finds the bytes of the string at a position. If there is no whole one, it ends past the data, as
// does any looked for after it, so a caller checks once. It is small enough to be inlined.
func stringAt(data []byte, at uint64) (start, end uint64) {
	for shift := 0; at < uint64(len(data)) && shift < 64; shift += 7 {
		c := data[at]
		if at, end = at+1, end|uint64(c&0x7f)<<shift; c < 0x80 {
			return at, at + min(end, math.MaxUint32)
		}
	}
	return 0, math.MaxUint64
}
