package log

import (
	"math/bits"
	"sync"

	"github.com/imagomq/imago/protocol"
)

// chunks holds a log's pending batches, whole, in buffers that all logs share between rounds.
type chunks struct {
	list []*[]byte
	size int
	huge bool // one of them is over hugeBatch
}

const (
	smallestChunk = 1 << 10
	usualChunk    = 1 << 20
	hugeBatch     = 16 << 20
)

// chunkPools[n] holds buffers of 1<<n bytes.
var chunkPools = make([]sync.Pool, bits.Len(protocol.MaxReused))

func (c *chunks) add(b protocol.Batch) {
	c.size += len(b)
	if len(b) > protocol.MaxReused {
		kept := []byte(b[:len(b):len(b)])
		c.list, c.huge = append(c.list, &kept), c.huge || len(b) > hugeBatch
		return
	}
	if n := len(c.list); n == 0 || cap(*c.list[n-1])-len(*c.list[n-1]) < len(b) {
		c.list = append(c.list, newChunk(max(len(b), smallestChunk, min(2*c.size, usualChunk))))
	}
	last := c.list[len(c.list)-1]
	*last = append(*last, b...)
}

func newChunk(size int) *[]byte {
	class := bits.Len(uint(size - 1))
	if chunk, ok := chunkPools[class].Get().(*[]byte); ok {
		return chunk
	}
	chunk := make([]byte, 0, 1<<class)
	return &chunk
}

func (c *chunks) reset() {
	for _, chunk := range c.list {
		if cap(*chunk) <= protocol.MaxReused {
			*chunk = (*chunk)[:0]
			chunkPools[bits.Len(uint(cap(*chunk)-1))].Put(chunk)
		}
	}
	clear(c.list)
	*c = chunks{list: c.list[:0]}
}
