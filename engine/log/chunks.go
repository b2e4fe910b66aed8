package log

import "github.com/imagomq/imago/protocol"

// chunks holds a log's pending batches, whole, in buffers that all logs share between rounds.
type chunks struct {
	list    []Run
	size    int
	batches uint64
	huge    bool // one of them is over hugeBatch
}

const (
	smallestChunk = 1 << 10
	usualChunk    = 1 << 20
	hugeBatch     = 16 << 20
)

func (c *chunks) add(b protocol.Batch) {
	before := c.size
	c.size, c.batches = c.size+len(b), c.batches+1
	if len(b) > protocol.MaxReused {
		c.list, c.huge = append(c.list, Run(b[:len(b):len(b)])), c.huge || len(b) > hugeBatch
		return
	}
	if n := len(c.list); n == 0 || cap(c.list[n-1])-len(c.list[n-1]) < len(b) {
		c.list = append(c.list, protocol.NewBuffer(max(len(b), smallestChunk, min(4*before, usualChunk)))[:0])
	}
	last := &c.list[len(c.list)-1]
	*last = append(*last, b...)
}

func (c *chunks) reset() {
	for _, chunk := range c.list {
		if len(chunk) <= protocol.MaxReused {
			protocol.FreeBuffer(chunk)
		}
	}
	clear(c.list)
	*c = chunks{list: c.list[:0]}
}
