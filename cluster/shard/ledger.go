package shard

import (
	"iter"
	"slices"
)

// Extent is how far the master has written one log, and how far it has synced it.
type Extent struct{ Next, Synced uint64 }

// ledger works out what is committed. Idle logs cost it nothing but their entry in logs.
type ledger[L comparable] struct {
	logs    map[L]*account
	open    map[L]*account // those with something uncommitted
	touched map[L]*account // those whose commit may have moved
	streams []*Stream[L]

	// waitSet is the replicas without which nothing commits: those that are in sync, those that may be
	// by now, and those that are about to be proposed.
	waitSet []Member
	enough  bool // whether min_in_sync is met

	inheriting  int // how many logs have yet to commit what they held when the epoch began
	established bool
}

type account struct {
	Extent
	inherited, committed uint64
}

// Begin starts the epoch that the plan says to lead, with every log that the broker has.
func (m *Machine[L]) Begin(logs iter.Seq2[L, Extent]) {
	if m.term != nil || m.Plan().Role != Lead {
		return
	}
	t := &term[L]{began: m.now}
	t.logs, t.open, t.touched = map[L]*account{}, map[L]*account{}, map[L]*account{}
	m.term = t
	for log, extent := range logs {
		if m.Wrote(log, extent); extent.Next > 0 {
			t.logs[log].inherited = extent.Next
			t.inheriting++
		}
	}
	m.review()
}

// Wrote reports that the master has appended to a log, which may be new, or has synced it. Each field
// of the extent only ever rises, so one that has no news may be left 0.
func (m *Machine[L]) Wrote(log L, extent Extent) {
	t := m.term
	if t == nil {
		return
	}
	a := t.logs[log]
	if a == nil {
		a = &account{}
		t.logs[log] = a
	}
	if next := max(extent.Next, extent.Synced); next > a.Next {
		for _, s := range t.streams {
			if _, ok := s.behind[log]; !ok {
				s.behind[log] = a.Next
			}
		}
		a.Next, t.open[log] = next, a
	}
	if extent.Synced > a.Synced {
		a.Synced, t.touched[log] = extent.Synced, a
	}
}

// Forget reports that a log has been deleted.
func (m *Machine[L]) Forget(log L) {
	t := m.term
	if t == nil {
		return
	}
	if a := t.logs[log]; a != nil && a.committed < a.inherited {
		t.inheriting--
	}
	delete(t.logs, log)
	delete(t.open, log)
	delete(t.touched, log)
	for _, s := range t.streams {
		delete(s.behind, log)
		delete(s.lap, log)
	}
}

// Commits calls commit for each log whose committed offset has risen in this epoch since the last
// call. A master calls it after any event and before Plan. An offset may be below a watermark from an
// earlier epoch, which then stands. The function must not call the machine.
func (m *Machine[L]) Commits(commit func(log L, offset uint64)) {
	t := m.term
	if t == nil || !t.enough {
		return
	}
	var room [8]*Stream[L]
	awaited := room[:0]
	for _, who := range t.waitSet {
		s := t.stream(who)
		if s == nil {
			return
		}
		awaited = append(awaited, s)
	}
	for log, a := range t.touched {
		offset := a.Synced
		for _, s := range awaited {
			if synced, ok := s.behind[log]; ok {
				offset = min(offset, synced)
			}
		}
		if offset > a.committed {
			t.advance(log, a, offset)
			commit(log, offset)
		}
	}
	t.touched = emptied(t.touched)
	t.established = t.inheriting == 0
}

func (l *ledger[L]) advance(log L, a *account, offset uint64) {
	if a.committed < a.inherited && offset >= a.inherited {
		l.inheriting--
	}
	if a.committed = offset; offset == a.Next {
		delete(l.open, log)
	}
}

func (l *ledger[L]) waitFor(set []Member, enough bool) {
	l.enough = enough
	if !slices.Equal(set, l.waitSet) {
		l.waitSet = append(l.waitSet[:0], set...)
		l.touchOpen()
	}
}

func (l *ledger[L]) touchOpen() {
	for log, a := range l.open {
		l.touched[log] = a
	}
}

func (l *ledger[L]) stream(who Member) *Stream[L] {
	for _, s := range l.streams {
		if s.member == who {
			return s
		}
	}
	return nil
}

// emptied returns an empty map. Walking or clearing a map costs as much as the most that it ever held,
// so only a small one is used again.
func emptied[L comparable](set map[L]*account) map[L]*account {
	if len(set) > 256 {
		return map[L]*account{}
	}
	clear(set)
	return set
}
