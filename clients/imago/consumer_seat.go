package imago

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/imagomq/imago/protocol"
)

// seat is a consumer's membership on one master, for as long as their connection lasts. Its PULLs are
// tagged. Its answers are not, so that many leave in one write.
//
// Whatever the broker refuses ends the seat. That frees all that it held, and the next starts clean.
type seat struct {
	consumer *Consumer
	conn     *conn
	wake     bell
	fetches  uint64 // belongs to the feed

	mu       sync.Mutex
	unsent   []answer
	queued   uint64 // requests, in all
	replied  uint64 // likewise
	lastAck  uint64 // the place of the last ACK or NAK among them
	progress signal // raised at the next reply
	naks     uint64
	lanes    map[int]*answerLane
	leaving  bool
}

// answer is a request that a seat sends. Only an ACK or NAK uses the fields after the verb.
type answer struct {
	verb      *protocol.Verb
	partition int
	from, to  uint64
	delay     time.Duration
}

// answerLane is what has been said of a partition in a mode where one answer speaks for many messages.
type answerLane struct {
	ackedFetch, acked uint64 // all below this offset, in fetches up to this one
	nak, earlierNak   uint64 // the numbers of the last two NAKs
	nakOffset         uint64
}

// takenBack reports whether a NAK has voided a message. The broker numbers NAKs as the seat does, so
// this holds for a fetch that was on its way.
func (l *answerLane) takenBack(f *fetch, offset uint64) bool {
	return l != nil && (f.returned < l.earlierNak || f.returned < l.nak && offset >= l.nakOffset)
}

// holds reports whether the seat still holds a message of a fetch, unless it has answered it.
func (s *seat) holds(f *fetch, partition int, offset uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.conn.broken() && !s.lanes[partition].takenBack(f, offset)
}

// answer queues an ACK or NAK for some of a fetch's messages.
func (s *seat) answer(f *fetch, a answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leaving || s.conn.broken() {
		s.consumer.noteLost(cmp.Or(s.conn.err(), ErrClosed))
		return
	}
	if !f.shared && !s.admit(f, &a) {
		return
	}
	if n := len(s.unsent) - 1; n >= 0 && a.verb == protocol.Ack {
		if last := &s.unsent[n]; last.verb == protocol.Ack && last.partition == a.partition && last.to == a.from {
			last.to = a.to
			return
		}
	}
	s.queue(a)
	s.lastAck = s.queued
}

// admit drops an answer that an earlier one has overtaken, and otherwise notes it.
func (s *seat) admit(f *fetch, a *answer) bool {
	l := s.lanes[a.partition]
	if l == nil {
		l = new(answerLane)
		s.lanes[a.partition] = l
	}
	if a.verb == protocol.Nak {
		a.to = a.from + 1
	}
	if l.takenBack(f, a.to-1) || f.number <= l.ackedFetch && a.to <= l.acked {
		return false
	}
	if a.verb == protocol.Ack {
		l.ackedFetch, l.acked = f.number, a.to
		return true
	}
	s.naks++
	l.nak, l.earlierNak, l.nakOffset = s.naks, l.nak, a.from
	s.consumer.pulse.Add(1)
	return true
}

func (s *seat) queue(a answer) {
	s.unsent = append(s.unsent, a)
	s.queued++
	s.wake.ring()
}

// write sends answers and renews the lease until the connection breaks.
func (s *seat) write() {
	k := s.consumer
	renewal := time.NewTicker(k.config.Lease / 3)
	defer renewal.Stop()
	var round []answer
	var lines []byte
	for {
		renew := false
		select {
		case <-s.wake:
		case <-renewal.C:
			renew = true
		case <-s.conn.ctx.Done():
			return
		}
		s.mu.Lock()
		if renew && !s.leaving {
			s.queue(answer{verb: protocol.Renew})
		}
		round, s.unsent = s.unsent, round[:0]
		s.mu.Unlock()

		lines = protocol.Reuse(lines)
		for _, a := range round {
			line := protocol.NewLine(lines, 0, a.verb).Arg(k.topic).Arg(k.group)
			if a.to > a.from {
				line = line.Number(uint64(a.partition)).Number(a.from).Uint("count", a.to-a.from).Duration("delay", a.delay)
			}
			lines = line.End()
		}
		if len(lines) > 0 && s.conn.writing.take(s.conn.ctx) == nil {
			if _, err := s.conn.socket.Write(lines); err != nil {
				s.conn.drop(err)
			}
			s.conn.writing.give()
		}
	}
}

// receive handles the reply to the oldest request that write sent.
func (s *seat) receive(f *protocol.Frame) error {
	if f.Err != nil {
		return f.Err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.Verb != protocol.OK || s.replied == s.queued {
		return unexpected(f)
	}
	s.replied++
	s.progress.raise()
	return nil
}

// settle waits until all that is queued has its reply, or the connection has ended.
func (s *seat) settle(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for last := s.queued; s.replied < last; {
		progress := s.progress.next()
		s.mu.Unlock()
		select {
		case <-progress:
			s.mu.Lock()
		case <-s.conn.done:
			_ = s.noteUnanswered()
			s.mu.Lock()
			return nil
		case <-ctx.Done():
			s.mu.Lock()
			return ctx.Err()
		}
	}
	return nil
}

// noteUnanswered tells the consumer if the connection ended with an ACK or NAK unconfirmed, and returns
// the cause.
func (s *seat) noteUnanswered() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.replied >= s.lastAck {
		return nil
	}
	s.consumer.noteLost(s.conn.err())
	return s.conn.err()
}

// leave ends the membership once the answers are stored.
func (s *seat) leave(ctx context.Context) error {
	s.mu.Lock()
	if !s.leaving {
		s.leaving = true
		s.queue(answer{verb: protocol.Leave})
	}
	s.mu.Unlock()
	if err := s.settle(ctx); err != nil {
		return err
	}
	if err := s.noteUnanswered(); err != nil && !errors.Is(err, ErrClosed) {
		return fmt.Errorf("the last answers may not be stored, so their messages may come again: %w", err)
	}
	return nil
}
