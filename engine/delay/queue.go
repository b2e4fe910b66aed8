// Package delay owns the delivery of one partition's delayed messages. It has no goroutine and no
// clock: its owner calls Queue.Step, which says when to call again.
//
// The messages stay in their log, and memory holds only a summary of each chunk of it: which message is
// due next there. So that a chunk holds messages that fall due together, and so that the log's head can
// be given back, messages are carried: appended to the log again, sorted. A message keeps its rank
// through that, so a copy left by a crash is recognised and dropped.
//
//	progress.go  what has been delivered, and how that is stored so that it happens once
//	chunks.go    the summaries
//	deliver.go   choosing and moving what is due
//	carry.go     sorting, and giving space back
//
// It imports only protocol.
package delay

import (
	"context"
	"math"

	"github.com/google/btree"

	"github.com/imagomq/imago/protocol"
)

// Mover is the producer of the batches that a Queue makes.
const Mover = protocol.FirstMover | 0x64656c6179

// Host is a Queue's partition. Whatever it stores is committed when the call returns.
type Host interface {
	// Bounds returns the first and the committed offset of the log of delayed messages.
	Bounds() (first, committed uint64)
	// Each visits that log's batches that hold an offset in [from, until), passing over damage.
	Each(from, until uint64, visit func(protocol.Batch) error) error
	// Carry appends batches to that log, under Mover.
	Carry(ctx context.Context, batches []protocol.Batch) error
	// Release says that the log is not needed below an offset. It does not wait.
	Release(offset uint64)

	// Save stores a record, and Saved returns the last one, or nil.
	Save(ctx context.Context, record []byte) error
	Saved(ctx context.Context) ([]byte, error)

	// Move stores a batch in the partition, and LastMove returns the sequence of Mover's last one.
	Move(ctx context.Context, b protocol.Batch) error
	LastMove(ctx context.Context) (uint64, error)
	// HasRoom reports whether the disk takes so many bytes more.
	HasRoom(size int) bool
}

// Limits size a Queue's work. Sizes are in bytes.
type Limits struct {
	ChunkCount, ChunkSize int   // a chunk ends at either
	Round                 int   // moved in one batch
	Carry                 int   // sorted at a time
	Slack                 int   // of the log that may be wasted before anything is carried for space
	Rest                  int64 // milliseconds between releases
}

// DefaultLimits take about a byte of memory for each small message that waits.
var DefaultLimits = Limits{ChunkCount: 128, ChunkSize: 256 << 10, Round: 512 << 10, Carry: 2 << 20, Slack: 1 << 20, Rest: 5000}

// Never is when an empty Queue wants its next Step.
const Never = math.MaxInt64

// retryAfter is how many milliseconds a Queue waits for room, on the disk or among those that carry.
const retryAfter = 100

// Queue is a partition's delayed messages. It is for one goroutine at a time. After an error it must be
// dropped, and opened again.
type Queue struct {
	host     Host
	limits   Limits
	carrying chan struct{}

	progress progress
	sequence uint64 // of the last move

	shelves      [kinds]shelf
	byDue        *btree.BTreeG[*chunk] // those with a message that waits
	scanned      uint64                // the chunks cover the log up to here
	target       uint64                // and nothing is delivered until they reach here
	scannedBytes int64

	released   uint64
	releasedAt int64
	scratch    []byte
}

// Open reads how far deliveries had come. Queues that share carrying sort no more at once than it holds.
func Open(ctx context.Context, host Host, limits Limits, carrying chan struct{}) (*Queue, error) {
	q := &Queue{host: host, limits: limits, carrying: carrying, byDue: btree.NewG(16, dueBefore)}
	if err := q.restore(ctx); err != nil {
		return nil, err
	}
	q.released, _ = host.Bounds()
	q.scanned = max(q.released, q.progress.floor())
	return q, nil
}

// Step does a bounded piece of work, and returns the time from which there is more, unless the log
// grows first. Times are Unix milliseconds.
func (q *Queue) Step(ctx context.Context, now int64) (wake int64, err error) {
	defer func() { q.scratch = nil }()
	if q.scanned >= q.target {
		_, q.target = q.host.Bounds()
	}
	if err := q.scan(); err != nil || q.scanned < q.target {
		return now, err
	}
	if q.nextDue() <= now && q.host.HasRoom(q.limits.Round) {
		if err := q.deliver(ctx, now); err != nil {
			return now, err
		}
	}
	if wake, err = q.tidy(ctx, now); err != nil {
		return now, err
	}
	if _, committed := q.host.Bounds(); committed > q.scanned {
		return now, nil
	}
	due := q.nextDue()
	if due <= now && !q.host.HasRoom(q.limits.Round) {
		due = now + retryAfter
	}
	return min(wake, due), nil
}

// Waiting returns how many messages wait in the log below an offset, and that offset.
func (q *Queue) Waiting() (count, below uint64) {
	return uint64(q.shelves[published].count + q.shelves[carried].count), q.scanned
}

func (q *Queue) nextDue() int64 {
	if c, ok := q.byDue.Min(); ok {
		return c.next.due
	}
	return Never
}
