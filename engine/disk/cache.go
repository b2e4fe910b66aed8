package disk

import (
	"io"
	"runtime"
	"sync"
	"sync/atomic"
)

// Cache bounds how many files or mappings are open. Each belongs to a Slot that its owner keeps, so
// using one that is open takes no shared lock. One that is dropped stays open until its last user
// has released it.
type Cache[T io.Closer] struct {
	limit int

	mu    sync.Mutex
	slots []*Slot[T] // the clock's face
	hand  int
}

// Slot is the place of one thing in a Cache. The zero value is empty.
type Slot[T io.Closer] struct {
	mu     sync.Mutex
	held   *Held[T]
	used   bool // since the clock's hand last passed
	listed bool // in Cache.slots; guarded by Cache.mu
}

// Held is a counted reference to something open.
type Held[T io.Closer] struct {
	Value T
	users atomic.Int32
}

// Release ends a use.
func (h *Held[T]) Release() {
	if h.users.Add(-1) == 0 {
		_ = h.Value.Close() // whatever must be durable is synced, and that call reports the errors
	}
}

// NewCache makes a cache that keeps at most limit things open, besides dropped ones still in use.
func NewCache[T io.Closer](limit int) *Cache[T] { return &Cache[T]{limit: limit} }

// Acquire returns what is in the slot, and opens it first if the slot is empty.
func (c *Cache[T]) Acquire(slot *Slot[T], open func() (T, error)) (*Held[T], error) {
	held, opened, err := slot.acquire(open)
	if opened {
		c.admit(slot)
	}
	return held, err
}

func (s *Slot[T]) acquire(open func() (T, error)) (held *Held[T], opened bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if opened = s.held == nil; opened {
		value, err := open()
		if err != nil {
			return nil, false, err
		}
		s.held = &Held[T]{Value: value}
		s.held.users.Store(1) // the slot's own reference
	}
	s.used = true
	s.held.users.Add(1)
	return s.held, opened, nil
}

// Drop empties the slot.
func (s *Slot[T]) Drop() {
	s.mu.Lock()
	held := s.held
	s.held, s.used = nil, false
	s.mu.Unlock()
	if held != nil {
		held.Release()
	}
}

// spare gives a slot that was used a second chance, and drops one that was not.
func (s *Slot[T]) spare() bool {
	if !s.mu.TryLock() {
		return true // it may be opening, which the whole cache must not wait for
	}
	used := s.used
	s.used = false
	s.mu.Unlock()
	if !used {
		s.Drop()
		s.listed = false
	}
	return used
}

func (c *Cache[T]) admit(slot *Slot[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slot.listed {
		return
	}
	slot.listed = true
	if len(c.slots) < c.limit {
		c.slots = append(c.slots, slot)
		return
	}
	for c.hand %= len(c.slots); c.slots[c.hand].spare(); {
		if c.hand = (c.hand + 1) % len(c.slots); c.hand == 0 {
			runtime.Gosched() // all may be opening
		}
	}
	c.slots[c.hand] = slot
	c.hand++
}

// CloseIdle drops whatever has not been used since the last call.
func (c *Cache[T]) CloseIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var kept []*Slot[T]
	for _, slot := range c.slots {
		if slot.spare() {
			kept = append(kept, slot)
		}
	}
	c.slots = kept
}

// CloseAll drops everything.
func (c *Cache[T]) CloseAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, slot := range c.slots {
		slot.Drop()
		slot.listed = false
	}
	c.slots = nil
}
