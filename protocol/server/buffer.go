package server

import (
	"slices"
	"sync"

	"github.com/imagomq/imago/protocol"
)

// buffer is pooled bytes. A nil buffer is empty, and that is all that an idle connection has.
type buffer struct{ data []byte }

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func (b *buffer) size() int {
	if b == nil {
		return 0
	}
	return len(b.data)
}

// append adds all of the parts or, if reading one of them faults, none.
func (b *buffer) append(parts ...[]byte) *buffer {
	if b == nil {
		b = buffers.Get().(*buffer)
	}
	b.data = appendParts(b.data, parts)
	return b
}

// compact is for a buffer that may be kept long. The bounds count its bytes and not its capacity,
// so a few bytes must not keep a large one out of the pool.
func (b *buffer) compact() *buffer {
	if cap(b.data) <= 4*len(b.data)+gatherSize {
		return b
	}
	small := &buffer{slices.Clone(b.data)}
	b.recycle()
	return small
}

// recycle gives the buffer up, and returns the empty one.
func (b *buffer) recycle() *buffer {
	if b != nil {
		b.data = protocol.Reuse(b.data)
		buffers.Put(b)
	}
	return nil
}

func appendParts(dst []byte, parts [][]byte) []byte {
	dst = slices.Grow(dst, sizeOf(parts))
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return dst
}

func sizeOf(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}
