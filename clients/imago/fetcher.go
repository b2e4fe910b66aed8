package imago

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	longPoll = 10 * time.Second
	// standInPoll is short so that a reader on a replica soon notices a new master.
	standInPoll = 250 * time.Millisecond
	// replicaRest is how long the master's advice is ignored after a replica has failed.
	replicaRest = 10 * time.Second
)

// fetcher holds a reader's place in a partition, and chooses the broker for each GET.
type fetcher struct {
	client    *Client
	topic     string
	partition int
	config    ReaderConfig

	route    *route
	position Position
	opened   bool             // a broker has answered, which sets the two below
	topicID  protocol.TopicID // of the topic that position is in
	end      uint64           // of the backlog at that time

	replica       string // where the master said to read the backlog
	replicaFailed time.Time
	masterFailed  bool

	// The broker leaves the checksums to the reader, but for a batch that has failed here. Only the broker
	// can tell damage on its disk, which it reports and may repair, from damage on the way.
	suspect  bool   // the batch at position has failed
	verified bool   // the broker verified the last reply
	doubted  uint64 // the offset that doubt last went back to

	conn  *conn // of the last GET
	asked *call // the GET for position, if it has been sent
}

// fetch makes one successful GET, which may bring no message.
func (f *fetcher) fetch(ctx context.Context) (messages cursor, err error) {
	if f.drained() {
		return cursor{}, io.EOF
	}
	err = f.client.retry(ctx, func() (err error) {
		messages, err = f.try(ctx)
		return err
	})
	return messages, err
}

func (f *fetcher) drained() bool { return f.config.Drain && f.opened && f.position.Offset >= f.end }

// askAhead sends the next GET while the caller works, unless that would take a wait.
func (f *fetcher) askAhead(ctx context.Context) {
	if f.drained() || !f.route.fresh() {
		return
	}
	if addr, wait, err := f.choose(); err == nil && addr == f.conn.addr && f.conn.waiting() < callsPerConn {
		f.asked, _ = f.conn.start(ctx, f.request(wait)) // if not, the next fetch asks
	}
}

// doubt goes back to a batch that has failed, to have the broker verify it. It is false, and the batch is
// lost, if that has failed again as the master sent it.
func (f *fetcher) doubt(offset uint64) bool {
	if f.verified && offset == f.doubted {
		if f.isMaster(f.conn.addr) {
			return false
		}
		f.leaveReplica()
	}
	f.position, f.doubted, f.suspect, f.asked = FromOffset(offset), offset, true, nil
	return true
}

func (f *fetcher) leaveReplica() {
	f.replica, f.replicaFailed, f.masterFailed = "", time.Now(), false
	f.route.expire()
}

func (f *fetcher) request(wait time.Duration) request {
	return request{verb: protocol.Get, operands: func(l protocol.Line) protocol.Line {
		l = l.Arg(f.topic).Number(uint64(f.partition)).Arg(f.position.String()).Text("format", "batch")
		if l = l.Uint("bytes", uint64(f.config.FetchBytes)); !f.suspect {
			l = l.Text("verify", "client")
		}
		return f.config.Filter.addTo(l).Duration("wait", wait)
	}}
}

// prepare chooses the broker for a GET.
func (f *fetcher) prepare(ctx context.Context) (addr string, wait time.Duration, err error) {
	// A route that cannot be refreshed may still be right.
	if err := f.updateRoute(ctx); err != nil && (f.route == nil || !retriable(err)) {
		return "", 0, err
	}
	if f.config.Drain && !f.opened && len(f.route.Brokers) > 0 {
		if err := f.findEnd(ctx); err != nil {
			return "", 0, f.refused(ctx, err)
		}
	}
	if addr, wait, err = f.choose(); err != nil {
		f.route.expire()
	}
	return addr, wait, err
}

func (f *fetcher) try(ctx context.Context) (cursor, error) {
	if f.asked == nil {
		addr, wait, err := f.prepare(ctx)
		if err != nil {
			return cursor{}, err
		}
		if f.conn, err = f.client.connTo(ctx, addr); err == nil {
			f.asked, err = f.conn.start(ctx, f.request(wait))
		}
		if err != nil {
			return cursor{}, f.failed(ctx, addr, err)
		}
	}
	reply, err := f.asked.wait(ctx)
	if err != nil && ctx.Err() != nil {
		return cursor{}, ctx.Err() // the GET stands, for the next try
	}
	f.asked, f.masterFailed, f.verified = nil, false, f.suspect
	if err != nil {
		return cursor{}, f.failed(ctx, f.conn.addr, err)
	}
	messages, err := f.accept(reply)
	switch {
	case err == nil:
		return messages, nil
	case !f.isMaster(f.conn.addr):
		return cursor{}, f.failed(ctx, f.conn.addr, err)
	case errors.Is(err, ErrRecreated):
		return cursor{}, f.restart()
	case !f.suspect: // the wire may be to blame, so it is asked for once more
		f.suspect = true
		return cursor{}, ErrUnavailable.Errorf("%v", err)
	}
	f.suspect = false
	return cursor{}, err
}

func (f *fetcher) isMaster(addr string) bool { return addr == f.route.shard(f.partition).Master }

// failed handles a GET that a broker did not serve.
func (f *fetcher) failed(ctx context.Context, addr string, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case f.isMaster(addr):
		return f.refused(ctx, err)
	}
	f.leaveReplica() // only the master's word can make the reader skip messages
	return ErrUnavailable.Errorf("the replica %s cannot serve the read: %v", addr, err)
}

// findEnd asks for last, which in a cluster alone is sure to follow every acknowledged message. The
// end in a reply from a replica, or from a master that is still taking over, may fall short.
func (f *fetcher) findEnd(ctx context.Context) error {
	addr, err := f.route.master(f.partition)
	if err != nil {
		return err
	}
	reply, err := f.client.call(ctx, addr, request{verb: protocol.Get, operands: func(l protocol.Line) protocol.Line {
		return l.Arg(f.topic).Number(uint64(f.partition)).Arg(FromLast().String()).Text("format", "batch").Uint("max", 1)
	}})
	if err != nil {
		return err
	}
	fields := reply.OK.Operands()
	f.end = fields.Uint("next")
	return fields.Err()
}

func (f *fetcher) updateRoute(ctx context.Context) error {
	if f.route != nil && f.route.fresh() && f.route.has(f.partition) {
		return nil
	}
	r, err := f.client.route(ctx, f.topic, false)
	if err == nil && !r.has(f.partition) {
		r.expire()
		r, err = f.client.route(ctx, f.topic, false)
	}
	if err == nil {
		f.route = r
	}
	return err
}

// choose returns the broker to ask, and how long it may wait for a message.
func (f *fetcher) choose() (addr string, wait time.Duration, err error) {
	addr, err = f.route.master(f.partition)
	if !f.config.Drain && f.route.ID == f.topicID {
		wait = longPoll
	}
	switch standIn := f.route.replica(f.partition); {
	case errors.Is(err, ErrNoPartition):
		return "", 0, err
	case f.replica != "" && f.replica != addr:
		return f.replica, 0, nil
	case (err != nil || f.masterFailed) && standIn != "" && f.position.Kind != protocol.Last:
		f.route.expire()
		addr, wait, err = standIn, standInPoll, nil
	}
	if !f.opened {
		wait = 0 // until the position is an offset, a retry would move it
	}
	return addr, wait, err
}

// accept takes the messages of a reply and moves past them.
func (f *fetcher) accept(reply *Reply) (cursor, error) {
	fields := reply.OK.Operands()
	next, end := fields.Uint("next"), fields.Uint("end")
	var id protocol.TopicID
	fields.Fail("topic", id.UnmarshalText(fields.Bytes("topic")))
	if err := fields.Err(); err != nil {
		return cursor{}, err
	}
	if f.topicID != 0 && id != f.topicID {
		return cursor{}, ErrRecreated
	}
	messages, err := newCursor(f.topic, id, reply.Frames...)
	if err != nil && messages.left == 0 {
		return cursor{}, err
	}
	if err != nil {
		next = messages.end()
	}
	if !f.opened {
		f.opened, f.topicID, f.end = true, id, max(f.end, end)
	}
	f.position, f.suspect = FromOffset(next), false
	if advised := fields.Text("replica"); advised != "" && time.Since(f.replicaFailed) > replicaRest {
		f.replica = advised
	} else if next >= end || end-next <= uint64(messages.left) {
		f.replica = ""
	}
	return messages, nil
}

// refused turns the master's refusal into a gap, a reason to retry or a failure.
func (f *fetcher) refused(ctx context.Context, err error) error {
	f.route.expire()
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok || retriable(err) {
		f.masterFailed = true
		return err
	}
	// A refusal does not say which topic of that name it is about.
	if routeErr := f.updateRoute(ctx); routeErr != nil {
		return routeErr
	}
	switch at := f.position.Offset; {
	case f.topicID != 0 && f.route.ID != f.topicID:
		return f.restart()
	case refusal.Code == ErrOutOfRange && at < refusal.First:
		return f.skipTo(refusal.First, ErrExpired)
	case refusal.Code == ErrCorrupt && at < refusal.Next:
		return f.skipTo(refusal.Next, err)
	case refusal.Code == ErrNoTopic, refusal.Code == ErrNoPartition && f.route.has(f.partition):
		return ErrUnavailable.Errorf("the master does not yet have partition %d of %s", f.partition, f.topic)
	}
	return err
}

func (f *fetcher) skipTo(next uint64, cause error) error {
	gap := &GapError{Topic: f.topic, Partition: f.partition, From: f.position.Offset, Next: next, Err: cause}
	f.position = FromOffset(next)
	return gap
}

// restart moves to the start of a recreated topic.
func (f *fetcher) restart() error {
	gap := f.skipTo(0, ErrRecreated)
	f.route.expire()
	f.position, f.opened, f.topicID, f.end, f.replica = FromFirst(), false, 0, 0, ""
	return gap
}
