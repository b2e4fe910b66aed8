package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// sender is the master's side of one replica's stream.
type sender struct {
	master *master
	conn   protocol.Conn
	stream *shard.Stream[*log.Log]
	wake   chan struct{}
	due    map[*account]struct{} // guarded by Cluster.mu

	sent map[*log.Log]*account // what the replica has been told
	out  []byte                // entries for the next frame
}

const (
	// sendStep is how much of one log goes before the next log has its turn.
	sendStep = 1 << 20
	// worthAFrame is the size from which batches go from the mapping straight to the socket.
	worthAFrame = 32 << 10
	// smallMap is the size up to which a map is used again: walking one costs the most that it ever held.
	smallMap = 256
)

// fromReplica handles a REPLICA request, which has no reply unless it is refused.
func (c *Cluster) fromReplica(_ context.Context, r *engine.Request, peer *peerSession) (err error) {
	if s := peer.sender; s != nil {
		c.step(func() {
			s.stream.Heard()
			err = eachEntry(r.Payload, s.acked)
		})
	} else {
		err = eachEntry(r.Payload, func(e entry) error { return c.greeted(r.Session.Conn, peer, e) })
	}
	if err != nil {
		r.Session.Conn.Finish()
		return protocol.AsError(err, protocol.Syntax)
	}
	return engine.ErrAnswered
}

func (s *sender) acked(e entry) error {
	if e.kind != ack {
		return errBadStream
	}
	if l := s.master.cluster.broker.Store().Find(e.log); l != nil {
		s.stream.Ack(l, e.a)
	}
	return nil
}

func (c *Cluster) greeted(conn protocol.Conn, peer *peerSession, e entry) error {
	switch {
	case peer.sender != nil:
		return errBadStream
	case e.kind == hello:
		return c.openStream(conn, peer, uint32(e.a))
	case e.kind != holds:
		return errBadStream
	}
	history := shard.History{First: e.a, Next: e.b}
	for data := e.data; len(data) >= 12; data = data[12:] {
		history.Epochs = append(history.Epochs, shard.EpochStart{Epoch: le.Uint32(data), Offset: le.Uint64(data[4:])})
	}
	if peer.holds == nil {
		peer.holds = map[log.ID]shard.History{}
	}
	peer.holds[e.log] = history
	return nil
}

func (a *account) history() shard.History {
	history := shard.History{First: min(a.log.Bounds().First, a.written), Next: a.written}
	for _, start := range a.log.Epochs() {
		history.Epochs = append(history.Epochs, shard.EpochStart(start))
	}
	return history
}

func (c *Cluster) openStream(conn protocol.Conn, peer *peerSession, epoch uint32) (err error) {
	s := &sender{conn: conn, wake: make(chan struct{}, 1), due: map[*account]struct{}{}, sent: map[*log.Log]*account{}}
	var replaced []*sender
	c.stepAndWake(func() {
		if s.master = c.master; s.master == nil {
			err = errDeposed
			return
		}
		held := s.reconcile(peer.holds)
		if s.stream, err = c.machine.Open(peer.member, epoch, func(l *log.Log) uint64 { return held[l] }); err == nil {
			for old := range s.master.senders {
				if old.stream.Member() == peer.member {
					replaced = append(replaced, old)
				}
			}
			s.master.senders[s] = struct{}{}
		}
	})
	if err != nil {
		return err
	}
	for _, old := range replaced { // over a link that was cut in silence, nothing else would end it
		old.conn.Abort()
	}
	peer.sender, peer.holds = s, nil
	run := func(ctx context.Context) {
		err := s.run(ctx)
		c.logger.Info("a replica's stream has ended", "broker", peer.member.Broker, "cause", err)
		s.close()
	}
	if !conn.Go(run) {
		s.close()
	}
	return nil
}

// reconcile tells the replica where each of its logs must end, and returns how much of each it keeps.
func (s *sender) reconcile(replica map[log.ID]shard.History) map[*log.Log]uint64 {
	held := map[*log.Log]uint64{}
	for l, a := range s.master.accounts {
		theirs := replica[l.ID()]
		delete(replica, l.ID())
		from := shard.Reconcile(a.history(), theirs)
		if from.Restart {
			s.out = entry{kind: restart, log: l.ID(), a: from.Offset}.append(s.out)
		} else if held[l] = from.Offset; from.Offset != theirs.Next {
			s.out = entry{kind: resume, log: l.ID(), a: from.Offset}.append(s.out)
		}
		s.sent[l], s.due[a] = &account{written: from.Offset}, struct{}{}
	}
	for id := range replica { // the master has never written these
		s.out = entry{kind: restart, log: id}.append(s.out)
	}
	s.out = entry{kind: resumed}.append(s.out)
	return held
}

func (s *sender) close() {
	s.conn.Abort()
	s.master.cluster.stepAndWake(func() {
		s.stream.Close()
		delete(s.master.senders, s)
	})
}

func (s *sender) run(ctx context.Context) error {
	c := s.master.cluster
	heartbeat := time.NewTicker(c.tick())
	defer heartbeat.Stop()
	defer context.AfterFunc(s.master.ctx, s.conn.Abort)()
	var goals []account
	pending := map[*log.Log]account{}
	inherited := map[*log.Log]uint64{} // how far each log had gone at the hello
	for first, beat, most := true, false, 0; ; first = false {
		c.mu.Lock()
		goals = goals[:0]
		for a := range s.due {
			goals = append(goals, *a)
		}
		if clear(s.due); len(goals) > smallMap {
			s.due = map[*account]struct{}{}
		}
		c.mu.Unlock()
		for _, goal := range goals {
			if pending[goal.log] = goal; first {
				inherited[goal.log] = goal.written
			}
		}

		most = max(most, len(pending))
		for l, goal := range pending {
			reached, err := s.send(goal)
			if err != nil {
				return err
			}
			if reached >= goal.written {
				delete(pending, l)
			}
			if reached >= inherited[l] {
				delete(inherited, l)
			}
		}
		if inherited != nil && len(inherited) == 0 {
			s.out, inherited = entry{kind: caughtUp}.append(s.out), nil
		}
		if len(s.out) > 0 || beat {
			s.push(nil)
		}
		if beat = len(pending) > 0; beat {
			continue
		}
		if most > smallMap {
			pending, most = map[*log.Log]account{}, 0
		}
		select {
		case <-s.wake:
		case <-heartbeat.C:
			beat = true
		case <-s.conn.InputEnded():
			return errors.New("the connection closed")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// send takes the replica's copy of a log one step towards the goal, and says how far it has got.
func (s *sender) send(goal account) (reached uint64, err error) {
	l := goal.log
	told := s.sent[l]
	if told == nil {
		told = &account{}
		s.sent[l] = told
	}
	err = l.ReadWritten(told.written, goal.written, sendStep, func(run log.Run) error {
		for b := range run.All() {
			told.written = b.Next()
		}
		e := entry{kind: batches, log: l.ID(), data: run}
		if len(run) < worthAFrame {
			s.out = e.append(s.out)
		} else {
			s.out = e.appendHeader(s.out)
			s.push(run)
		}
		return nil
	})
	failure, _ := errors.AsType[*protocol.Error](err)
	switch {
	case failure == nil && err != nil:
		return 0, err
	case failure == nil:
	case failure.Code == protocol.NoTopic:
		delete(s.sent, l)
		return goal.written, nil
	case failure.Code == protocol.OutOfRange: // retention has overtaken the replica
		told.written = failure.First
		s.out = entry{kind: resumed}.append(entry{kind: restart, log: l.ID(), a: failure.First}.append(s.out))
	case failure.Code != protocol.Corrupt:
		return 0, err
	case s.master.cluster.repairs.isHopeless(l.ID(), told.written):
		s.out = entry{kind: gap, log: l.ID(), a: failure.Next, b: uint64(epochAt(l, told.written))}.append(s.out)
		told.written = failure.Next
	default:
		pause(s.master.ctx, s.master.cluster.tick()) // a repair is under way
	}

	if goal.first > told.first || goal.committed > told.committed {
		told.first, told.committed = goal.first, goal.committed
		s.out = entry{kind: marks, log: l.ID(), a: goal.first, b: goal.committed}.append(s.out)
	}
	if len(s.out) >= sendStep {
		s.push(nil)
	}
	return told.written, s.conn.WaitForRoom()
}

func epochAt(l *log.Log, offset uint64) (epoch uint32) {
	for _, start := range l.Epochs() {
		if start.Offset <= offset {
			epoch = start.Epoch
		}
	}
	return epoch
}

// push sends a frame of the gathered entries, the last of which has this data.
func (s *sender) push(data []byte) {
	var line [32]byte
	s.conn.Push(protocol.NewLine(line[:0], 0, protocol.Stream).Size(len(s.out)+len(data)), s.out, data, []byte(protocol.LineEnd))
	s.out = protocol.Reuse(s.out)
}
