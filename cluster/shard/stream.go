package shard

import (
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Stream is the master's record of one connection from a replica. Once it is closed, replaced or of a
// past epoch, calls on it have no effect.
//
// A replica runs laps: each ends when it has synced every log to where that log ended as the lap began.
// One test thus tells whether it keeps up, and whether it may join the in-sync set.
type Stream[L comparable] struct {
	machine *Machine[L]
	term    *term[L]
	member  Member
	behind  map[L]uint64 // how far it has synced the logs that it has not synced wholly
	lap     map[L]uint64 // the ends that it has yet to reach in this lap
	lapAt   time.Duration
	heardAt time.Duration
	stage   stage
}

type stage uint8

const (
	trailing stage = iota // commits do not wait for it, unless it is in sync
	awaited               // they have waited since this lap began
	ready                 // it has finished such a lap, and so holds all that is committed
)

// Open accepts a replica's hello, in place of any earlier stream of that member, whose connection the
// broker closes. For each log, held says how far the replica has synced what the master also has.
func (m *Machine[L]) Open(replica Member, epoch uint32, held func(log L) uint64) (*Stream[L], error) {
	t := m.term
	if t == nil || epoch != m.node.Epoch {
		return nil, protocol.NotMaster.Errorf("broker %d does not lead epoch %d; try again", m.config.Self.Broker, epoch)
	}
	if replica.Broker == m.config.Self.Broker {
		return nil, protocol.Conflict.Errorf("broker id %d is the master's own; give the replica another", replica.Broker)
	}
	if old := t.stream(replica); old != nil {
		old.Close()
	}
	s := &Stream[L]{machine: m, term: t, member: replica, behind: map[L]uint64{}, heardAt: m.now}
	for log, a := range t.logs {
		if offset := held(log); offset < a.Next {
			s.behind[log] = offset
		}
	}
	s.startLap(m.now)
	t.streams = append(t.streams, s)
	t.departed = without(t.departed, isBroker(replica.Broker))
	t.touchOpen()
	m.review()
	return s, nil
}

// Ack reports that the replica has synced a log up to an offset.
func (s *Stream[L]) Ack(log L, offset uint64) {
	s.Heard()
	if synced, ok := s.behind[log]; !ok || offset <= synced {
		return
	}
	a := s.term.logs[log]
	s.behind[log], s.term.touched[log] = offset, a
	if offset >= a.Next {
		delete(s.behind, log)
	}
	if offset >= s.lap[log] {
		delete(s.lap, log)
	}
}

// Member is the replica.
func (s *Stream[L]) Member() Member { return s.member }

// Behind is how many messages the master has written and the replica has not acknowledged.
func (s *Stream[L]) Behind() (messages uint64) {
	for log, synced := range s.behind {
		messages += s.term.logs[log].Next - synced
	}
	return messages
}

// Heard reports a heartbeat.
func (s *Stream[L]) Heard() { s.heardAt = s.machine.now }

// Close reports that the connection has ended.
func (s *Stream[L]) Close() {
	t := s.term
	if i := slices.Index(t.streams, s); i >= 0 {
		t.streams = slices.Delete(t.streams, i, i+1)
		t.departed = append(t.departed, s.member)
		s.behind, s.lap = nil, nil
		if s.machine.term == t {
			s.machine.review()
		}
	}
}

// Closed reports whether the stream counts no more. The machine may have closed it for silence, and the
// broker then ends the connection.
func (s *Stream[L]) Closed() bool { return !slices.Contains(s.term.streams, s) }

func (s *Stream[L]) slow(now, lag time.Duration) bool { return now-min(s.heardAt, s.lapAt) > lag }

func (s *Stream[L]) review(now, lag time.Duration) {
	slow := s.slow(now, lag)
	if slow {
		s.stage = trailing
	}
	// Once it is ready, one lap a tick is enough to watch it.
	if len(s.lap) > 0 || s.stage == ready && s.lapAt == now {
		return
	}
	if !slow {
		s.stage = min(s.stage+1, ready)
	}
	s.startLap(now)
}

func (s *Stream[L]) startLap(now time.Duration) {
	s.lap, s.lapAt = nil, now
	if len(s.behind) == 0 {
		return
	}
	// The copy sheds the room that a long catch-up left in the map.
	behind := make(map[L]uint64, len(s.behind))
	s.lap = make(map[L]uint64, len(s.behind))
	for log, synced := range s.behind {
		behind[log], s.lap[log] = synced, s.term.logs[log].Next
	}
	s.behind = behind
}
