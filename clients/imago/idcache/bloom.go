package idcache

import (
	"context"
	"errors"
	"sync"

	"github.com/bits-and-blooms/bloom/v3"
)

// Bloom is a Cache of two bloom filters. When the newer is full, the older is emptied and takes its
// place, so it holds at least the last capacity ids and its odds of a false hit never grow.
type Bloom struct {
	exact    Cache // nil if hits are not confirmed
	capacity int

	mu           sync.RWMutex
	newer, older *bloom.BloomFilter
	count        int // in newer
}

// NewBloom returns a cache that takes about 11 bytes an id, however long the ids are.
//
// It is consulted only for redelivered messages, so a first delivery is never skipped, and a second
// copy that a publisher stored is not caught. A redelivered message that was never handled is taken for
// a repeat with odds of about one in a billion. Where that is too much, use NewConfirmedBloom.
func NewBloom(capacity int) (*Bloom, error) { return newBloom(capacity, 1e-9, nil) }

// NewConfirmedBloom puts a bloom filter of about 4 bytes an id before an exact cache, such as Redis, to
// save asking it about nearly every new message. Only exact ever says that an id was seen.
//
// The filter knows what this process recorded, so exact is also asked about every redelivered message,
// which another member may have handled. A second stored copy that goes to another member is not caught.
func NewConfirmedBloom(capacity int, exact Cache) (*Bloom, error) {
	if exact == nil {
		return nil, errors.New("idcache: NewConfirmedBloom needs a cache that confirms its hits")
	}
	return newBloom(capacity, 1e-3, exact)
}

func newBloom(capacity int, odds float64, exact Cache) (*Bloom, error) {
	if err := checkCapacity(capacity); err != nil {
		return nil, err
	}
	const leastSized = 1 << 12 // a smaller filter does worse than its estimate
	filter := bloom.NewWithEstimates(uint(max(capacity, leastSized)), odds/2)
	return &Bloom{exact: exact, capacity: capacity, newer: filter, older: filter.Copy()}, nil
}

// Seen implements Cache.
func (c *Bloom) Seen(ctx context.Context, id string, redelivered bool) (bool, error) {
	if c.exact == nil {
		return redelivered && c.mayHold(id), nil
	}
	if !redelivered && !c.mayHold(id) {
		return false, nil
	}
	// A hit makes the message a possible repeat, whatever the broker said.
	return c.exact.Seen(ctx, id, true)
}

func (c *Bloom) mayHold(id string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.newer.TestString(id) || c.older.TestString(id)
}

// Record implements Cache.
func (c *Bloom) Record(ctx context.Context, id string) error {
	c.add(id)
	if c.exact == nil {
		return nil
	}
	return c.exact.Record(ctx, id)
}

func (c *Bloom) add(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count == c.capacity {
		c.newer, c.older, c.count = c.older.ClearAll(), c.newer, 0
	}
	c.newer.AddString(id)
	c.count++
}
