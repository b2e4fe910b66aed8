package log

import (
	"syscall"

	"github.com/imagomq/imago/engine/disk/disktest"
)

// fault is what the disk has in store. Each count is of calls to go, and 0 is never.
type fault struct {
	crashIn int // counts only calls that change the disk
	power   bool
	errorIn int
	errorOn disktest.Kind // any, if empty
	full    bool
}

func (s *sim) hook(op disktest.Op) error {
	if changesDisk(op) {
		s.logf("    %s %s", op.Kind, op.Path)
		if countDown(&s.fault.crashIn) {
			s.crash(s.fault.power)
		}
	}
	if (s.fault.errorOn == "" || s.fault.errorOn == op.Kind) && countDown(&s.fault.errorIn) {
		s.logf("    %s %s fails", op.Kind, op.Path)
		s.event("I/O error")
		return syscall.EIO
	}
	return nil
}

func countDown(n *int) (reachedZero bool) {
	reachedZero, *n = *n == 1, max(0, *n-1)
	return reachedZero
}

func (s *sim) scheduleFault() {
	switch s.random.IntN(50) {
	case 0, 1, 2:
		s.scheduleCrash()
	case 3:
		s.fault.errorIn, s.fault.errorOn = 1+s.random.IntN(40), ""
	case 4, 5:
		s.fault.errorIn, s.fault.errorOn = 1+s.random.IntN(5), pick(s, disktest.Sync, disktest.Sync, disktest.SyncDir, disktest.Write)
	case 6:
		s.heal()
		s.fault.full = true
		s.disk.SetCapacity(plenty - must(s.disk.Free()) + s.random.Int64N(2000))
		s.event("disk full")
	case 7, 8:
		s.heal()
	}
}

func (s *sim) scheduleCrash() { s.fault.crashIn, s.fault.power = 1+s.random.IntN(30), s.chance(2) }

func (s *sim) heal() {
	s.fault = fault{}
	s.disk.SetCapacity(plenty)
}

func (s *sim) crash(power bool) {
	if s.crashed {
		return
	}
	s.crashed = true
	if !power {
		s.disk.Kill()
		s.event("kill")
		return
	}
	s.disk.PowerCut()
	s.event("power cut")
	s.cacheLost = true
}

// faultless runs the simulation's own looks at the disk.
func (s *sim) faultless(look func()) {
	s.disk.SetHook(nil)
	defer s.disk.SetHook(s.hook)
	look()
}

// revive brings the store back after a crash or a failure, through whatever goes wrong meanwhile.
func (s *sim) revive() {
	for attempt := 0; ; attempt++ {
		if s.crashed {
			s.takeOverDisk()
		}
		if s.stormy && attempt < 3 && s.chance(3) {
			s.scheduleCrash()
		}
		healthy := s.fault == fault{power: s.fault.power, errorOn: s.fault.errorOn}
		err := s.recoverOnce()
		if err == nil && !s.crashed {
			break
		}
		if s.crashed {
			s.event("crash in recovery")
		} else if healthy {
			s.failf("recovery failed on a healthy disk: %v", err)
		}
		if attempt >= 3 {
			s.heal()
		}
	}
	if s.waiting != 0 {
		s.failf("%d waiters were never told", s.waiting)
	}
	s.faultless(s.reconcile)
}

func (s *sim) takeOverDisk() {
	s.disk, s.store, s.crashed, s.waiting = s.disk.Kill(), nil, false, 0
	if !s.fault.full {
		s.disk.SetCapacity(plenty)
	}
	if s.cacheLost {
		s.cacheLost = false
		for _, m := range s.logs {
			m.written = 0
		}
	}
	s.faultless(func() { s.checkFolder(s.disk) })
}

func (s *sim) recoverOnce() (err error) {
	s.logf("recover")
	if s.store == nil {
		s.store, err = open(s.disk, s.options)
	} else {
		err = s.store.recover()
	}
	if err != nil {
		s.logf("  failed: %v", err)
		return err
	}
	if n := s.store.Stats().Damage; n > 0 {
		s.failf("recovery reported damage %d times", n)
	}
	s.epoch++
	s.writer, err = s.store.Begin(s.t.Context(), s.epoch)
	return err
}
