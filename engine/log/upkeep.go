package log

import (
	"context"
	"errors"
	"time"
)

const (
	upkeepInterval = time.Second
	// Every so many upkeeps, a checkpoint is made however little was written, and idle files close.
	upkeepsPerCheckpoint = 15
)

func (s *Store) runUpkeep(ctx context.Context) {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for ticks := 0; ; {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-s.wakeUpkeep:
			err = s.attend(false)
		case <-ticker.C:
			ticks++
			err = s.upkeep(ticks%upkeepsPerCheckpoint == 0)
		}
		if err != nil {
			s.options.Logger.Error("storage upkeep failed", "error", err)
		}
	}
}

// attend does what cannot wait: recovery from a failure, or a checkpoint that is due.
func (s *Store) attend(anyWriteIsDue bool) error {
	if s.failed() != nil {
		return s.recover()
	}
	s.flushMu.Lock()
	due := s.checkpointIsDue() || anyWriteIsDue && s.flusher.sinceCheckpoint > 0
	s.flushMu.Unlock()
	if !due {
		return nil
	}
	return s.Checkpoint()
}

func (s *Store) upkeep(thorough bool) error {
	if err := s.attend(thorough); err != nil {
		return err
	}
	err := errors.Join(s.restIfIdle(), s.Sweep(), s.space.Refresh(), s.saveIndexes())
	if thorough {
		s.files.CloseIdle()
		s.views.CloseIdle()
	}
	return err
}

func (s *Store) restIfIdle() error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	f := &s.flusher
	idle := !f.wroteLately && s.failed() == nil
	if f.wroteLately = false; idle {
		if err := f.journal.Rest(); err != nil {
			return s.fail(err)
		}
	}
	// Acks may keep a full disk from ever being idle.
	if s.held.Load() == 0 && (idle || !s.space.HasRoom(0)) {
		return s.space.Uncover()
	}
	return nil
}
