package delay

import (
	"cmp"
	"errors"

	"github.com/imagomq/imago/protocol"
)

// kind says how a batch came into the log.
type kind uint8

const (
	published kind = iota
	carried        // each payload begins with the u64 serial, and each due time is absolute
	kinds
)

const serialSize = 8

func kindOf(b protocol.Batch) kind {
	if b.Origin().Producer == Mover {
		return carried
	}
	return published
}

// load is an amount of messages that wait.
type load struct{ count, size int }

// chunk summarises neighbouring batches of one kind.
type chunk struct {
	from, until uint64
	position    int64 // how many bytes had been scanned before it
	next        rank  // of its first message to deliver
	load
	kind kind
}

func dueBefore(a, b *chunk) bool {
	return cmp.Or(a.next.compare(b.next), cmp.Compare(a.from, b.from)) < 0
}

func (c *chunk) add(r rank, m *protocol.Message) {
	if c.count == 0 || r.compare(c.next) < 0 {
		c.next = r
	}
	c.count, c.size = c.count+1, c.size+m.Size()
}

// shelf is the chunks of one kind, in the order of the log. The first has a message that waits.
type shelf struct {
	chunks []*chunk
	load
	// open is what the last chunk has read, waiting or not.
	open load
	// reread is how many bytes deliveries have read from it since it was last carried from.
	reread int
}

// update changes a chunk, and all that follows from it.
func (q *Queue) update(c *chunk, change func() error) error {
	s := &q.shelves[c.kind]
	if c.count > 0 {
		q.byDue.Delete(c)
	}
	before := c.load
	err := change()
	s.count, s.size = s.count+c.count-before.count, s.size+c.size-before.size
	if c.count > 0 {
		q.byDue.ReplaceOrInsert(c)
	}
	for len(s.chunks) > 0 && s.chunks[0].count == 0 {
		s.chunks[0], s.chunks = nil, s.chunks[1:]
	}
	return err
}

var errEnough = errors.New("that is enough for one step")

// scan extends the chunks towards the target.
func (q *Queue) scan() error {
	const step = 8 << 20
	stop := q.scannedBytes + step
	err := q.host.Each(q.scanned, q.target, func(b protocol.Batch) error {
		if q.scannedBytes >= stop {
			return errEnough
		}
		if k := kindOf(b); b.Next() > q.progress.floors[k] {
			c := q.chunkFor(k, b)
			if err := q.update(c, func() error { return q.eachInBatch(b, c.add) }); err != nil {
				return err
			}
		}
		q.scanned, q.scannedBytes = b.Next(), q.scannedBytes+int64(protocol.HeaderSize+b.RecordsSize())
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	q.scanned = max(q.scanned, q.target)
	return err
}

// chunkFor extends the last chunk over a batch, or begins another.
func (q *Queue) chunkFor(k kind, b protocol.Batch) *chunk {
	s := &q.shelves[k]
	if n := len(s.chunks); n == 0 || s.chunks[n-1].until != b.Offset() || s.open.count >= q.limits.ChunkCount || s.open.size >= q.limits.ChunkSize {
		s.chunks, s.open = append(s.chunks, &chunk{from: b.Offset(), position: q.scannedBytes, kind: k}), load{}
	}
	c := s.chunks[len(s.chunks)-1]
	c.until, s.open = b.Next(), load{s.open.count + b.Count(), s.open.size + b.RecordsSize()}
	return c
}

// each visits the messages of a chunk that wait. A message is valid only during its call.
func (q *Queue) each(c *chunk, visit func(rank, *protocol.Message)) error {
	return q.host.Each(c.from, c.until, func(b protocol.Batch) error {
		q.shelves[c.kind].reread += b.RecordsSize()
		return q.eachInBatch(b, visit)
	})
}

func (q *Queue) eachInBatch(b protocol.Batch, visit func(rank, *protocol.Message)) error {
	records, err := b.Records(&q.scratch)
	var m protocol.Message
	isCarried, stored := kindOf(b) == carried, b.Time()
	for offset := b.Offset(); records.Next(&m); offset++ {
		r := rank{m.Due.Resolve(stored), offset}
		if isCarried {
			r.serial, m.Payload = le.Uint64(m.Payload), m.Payload[serialSize:]
		}
		if !q.progress.delivered(r) {
			visit(r, &m)
		}
	}
	return err
}
