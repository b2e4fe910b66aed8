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
	suspect       bool // the last reply failed its checksum at position
}

// fetch makes one successful GET, which may bring no message.
func (f *fetcher) fetch(ctx context.Context) (result fetched) {
	if f.config.Drain && f.opened && f.position.Offset >= f.end {
		return fetched{err: io.EOF}
	}
	result.err = f.client.retry(ctx, func() (err error) {
		result.cursor, err = f.try(ctx)
		return err
	})
	return result
}

func (f *fetcher) try(ctx context.Context) (cursor, error) {
	// A route that cannot be refreshed may still be right.
	if err := f.updateRoute(ctx); err != nil && (f.route == nil || !retriable(err)) {
		return cursor{}, err
	}
	if f.config.Drain && !f.opened && len(f.route.Brokers) > 0 {
		if err := f.findEnd(ctx); err != nil {
			return cursor{}, f.refused(ctx, err)
		}
	}
	addr, wait, err := f.choose()
	if err != nil {
		f.route.expire()
		return cursor{}, err
	}
	reply, err := f.client.call(ctx, addr, request{verb: protocol.Get, operands: func(l protocol.Line) protocol.Line {
		l = l.Arg(f.topic).Number(uint64(f.partition)).Arg(f.position.String()).Text("format", "batch")
		if f.config.FetchBytes > 0 {
			l = l.Uint("bytes", uint64(f.config.FetchBytes))
		}
		return f.config.Filter.addTo(l).Duration("wait", wait)
	}})
	var messages cursor
	if f.masterFailed = false; err == nil {
		messages, err = f.accept(reply)
	}
	switch {
	case err == nil:
		return messages, nil
	case ctx.Err() != nil:
		return cursor{}, ctx.Err()
	case addr != f.route.shard(f.partition).Master:
		// Only the master's word can make the reader skip messages.
		f.replica, f.replicaFailed = "", time.Now()
		f.route.expire()
		return cursor{}, ErrUnavailable.Errorf("the replica %s cannot serve the read: %v", addr, err)
	case errors.Is(err, ErrRecreated):
		return cursor{}, f.restart()
	case reply != nil:
		return cursor{}, f.damaged(err)
	}
	return cursor{}, f.refused(ctx, err)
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
	messages, err := newCursor(f.topic, id, reply.Frames)
	if err != nil && messages.left == 0 {
		return cursor{}, err
	}
	if err != nil {
		next = messages.batches[len(messages.batches)-1].Next()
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

// damaged handles a reply whose first batch fails its checksum here. The wire may be to blame, so
// the batch is asked for once more before it is skipped.
func (f *fetcher) damaged(err error) error {
	if f.suspect = !f.suspect; f.suspect {
		return ErrUnavailable.Errorf("%v", err)
	}
	if damage := protocol.AsError(err, ErrCorrupt); damage.Next > f.position.Offset {
		return f.skipTo(damage.Next, err)
	}
	return err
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
