package disk

import (
	"errors"
	"sync"
	"sync/atomic"
)

// Space keeps the broker off the end of the disk, so that it can always acknowledge, delete and
// restart. Publishes are refused while less than twice the reserve is free. In case another program
// takes even that, a file of the reserve's size is held, to be given up when a write fails. That file
// also grows to cover bytes that are acknowledged before they are written to their own.
type Space struct {
	fs      FS
	reserve int64

	free     atomic.Int64 // at the last look, less what has been written since
	reserved atomic.Bool

	covered atomic.Int64 // by the file, beyond the reserve

	mu         sync.Mutex
	lookBefore atomic.Int64 // look again once free is below this
}

// reserveName is the name of the file that holds the reserve.
const reserveName = "reserve"

// NewSpace returns a Space that has no room until Refresh is called.
func NewSpace(fsys FS, reserve int64) *Space { return &Space{fs: fsys, reserve: reserve} }

// HasRoom reports whether size more bytes of messages may be taken on.
func (s *Space) HasRoom(size int64) bool {
	return s.reserved.Load() && s.free.Load()-size >= 2*s.reserve
}

// Free is the number of bytes thought to be free.
func (s *Space) Free() int64 { return s.free.Load() }

// Wrote accounts for bytes written. It looks at the disk more often as the disk gets fuller.
func (s *Space) Wrote(size int64) error {
	if s.free.Add(-size) >= s.lookBefore.Load() {
		return nil
	}
	return s.Refresh()
}

// Refresh looks at the disk, and takes the reserve if it is missing and there is room for it.
func (s *Space) Refresh() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	free, err := s.fs.Free()
	if err != nil {
		return err
	}
	if !s.reserved.Load() && free+s.leftCovered() >= 2*s.reserve {
		if err := s.takeReserve(0); err != nil && !IsFull(err) {
			return err
		}
		if free, err = s.fs.Free(); err != nil {
			return err
		}
	}
	s.free.Store(free)
	s.lookBefore.Store(free - (free-2*s.reserve)/8)
	return nil
}

// leftCovered is the space that an earlier run set aside, and that taking the reserve gives back.
func (s *Space) leftCovered() int64 {
	f, err := s.fs.Open(reserveName)
	if err != nil {
		return 0
	}
	defer f.Close()
	size, _ := f.Size() // or none
	return max(0, size-s.reserve)
}

// Cover reports whether giving up the reserve would make room for size bytes besides it.
func (s *Space) Cover(size int64) bool {
	if size <= s.covered.Load() {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	size += s.reserve // so that it grows seldom
	growth := size - s.covered.Load()
	if !s.HasRoom(size+growth) || s.takeReserve(size) != nil {
		return false
	}
	s.free.Add(-growth)
	return true
}

// Uncover gives back the space that Cover took.
func (s *Space) Uncover() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.covered.Load() == 0 {
		return nil
	}
	return s.takeReserve(0)
}

func (s *Space) takeReserve(covered int64) error {
	f, err := s.fs.Create(reserveName)
	if err != nil {
		return err
	}
	size := s.reserve + covered
	if err = f.Allocate(size); err != nil && s.reserved.Load() { // what it already covers still needs the room
		return errors.Join(err, f.Truncate(s.reserve+s.covered.Load()), f.Close())
	}
	if err = errors.Join(err, f.Truncate(size), f.Close()); err != nil {
		covered, err = 0, errors.Join(err, s.fs.Remove(reserveName))
	}
	s.covered.Store(covered)
	s.reserved.Store(err == nil)
	return err
}

// Release gives up the reserve.
func (s *Space) Release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved.Store(false)
	s.covered.Store(0)
	if err := s.fs.Remove(reserveName); err != nil {
		return err
	}
	return s.fs.SyncDir(".") // some file systems reuse the blocks only once the removal is durable
}
