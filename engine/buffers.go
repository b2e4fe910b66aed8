package engine

import (
	"sync"

	"github.com/imagomq/imago/protocol"
)

// Buffers and builders are shared by all connections, so that an idle one holds none.
var (
	buffers  = sync.Pool{New: func() any { return new([]byte) }}
	builders = sync.Pool{New: func() any { return new(protocol.Builder) }}
)

func borrowBuffer() *[]byte { return buffers.Get().(*[]byte) }

func returnBuffer(buf *[]byte) {
	*buf = protocol.Reuse(*buf)
	buffers.Put(buf)
}

func borrowBuilder() *protocol.Builder { return builders.Get().(*protocol.Builder) }

func returnBuilder(b *protocol.Builder) {
	b.Reset()
	builders.Put(b)
}
