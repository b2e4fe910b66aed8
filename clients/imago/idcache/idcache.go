// Package idcache owns the caches with which a consumer skips messages that it has already handled.
//
//	cache               remembers                      takes a new message for a repeat
//	NewLRU              the last ids, in this process  never
//	NewRedis            ids for a time, for a group    never
//	NewConfirmedBloom   as the cache behind it         never
//	NewBloom            the last ids, in less memory   once in a billion redeliveries
//
// A cache narrows the gap between handling a message and acknowledging it, but a crash between the
// handler and Record still repeats the message. Give each group its own cache or Redis prefix: groups
// that share one skip each other's messages.
//
// It imports nothing of imago, so only programs that use it link the Redis client.
package idcache

import (
	"context"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Cache remembers the ids of handled messages. It is safe for concurrent use.
type Cache interface {
	// Seen reports whether id was recorded. redelivered says that the message may have been given
	// to a consumer before. With an error, the answer is not known.
	Seen(ctx context.Context, id string, redelivered bool) (bool, error)
	// Record remembers id. It is called only after the message's handler has succeeded.
	Record(ctx context.Context, id string) error
}

// MaxCapacity is the most ids that a cache in memory can be asked to hold.
const MaxCapacity = 1 << 28

func checkCapacity(capacity int) error {
	if capacity < 1 || capacity > MaxCapacity {
		return fmt.Errorf("idcache: the capacity is %d, and must be from 1 to %d ids", capacity, MaxCapacity)
	}
	return nil
}

// LRU is an exact Cache in memory.
type LRU struct {
	ids *lru.Cache[string, struct{}]
}

// NewLRU returns a cache of the capacity ids most recently recorded or found.
func NewLRU(capacity int) (*LRU, error) {
	if err := checkCapacity(capacity); err != nil {
		return nil, err
	}
	ids, err := lru.New[string, struct{}](capacity)
	return &LRU{ids}, err
}

// Seen implements Cache.
func (c *LRU) Seen(_ context.Context, id string, _ bool) (bool, error) {
	_, seen := c.ids.Get(id)
	return seen, nil
}

// Record implements Cache.
func (c *LRU) Record(_ context.Context, id string) error {
	c.ids.Add(id, struct{}{})
	return nil
}
