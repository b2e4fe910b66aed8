package log

import (
	"context"
	"sync/atomic"
)

// Signal wakes all who wait for something to change. The zero value is ready, and costs one atomic
// load to raise while nobody waits.
type Signal struct {
	next atomic.Pointer[chan struct{}]
}

// Next returns a channel that the next Raise closes. Call it before looking at the state.
func (s *Signal) Next() <-chan struct{} {
	for {
		if next := s.next.Load(); next != nil {
			return *next
		}
		next := make(chan struct{})
		if s.next.CompareAndSwap(nil, &next) {
			return next
		}
	}
}

// Raise wakes the waiters. Call it after changing the state.
func (s *Signal) Raise() {
	if s.next.Load() == nil {
		return
	}
	if next := s.next.Swap(nil); next != nil {
		close(*next)
	}
}

// Wait waits until ready returns true, asking it again after each Raise.
func (s *Signal) Wait(ctx context.Context, ready func() bool) error {
	for !ready() {
		raised := s.Next()
		if ready() {
			break
		}
		select {
		case <-raised:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
