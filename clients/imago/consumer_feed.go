package imago

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	// routeCheck is how often a consumer looks at its cached route for new shards and masters.
	routeCheck = 200 * time.Millisecond
	// drainPatience is how long a draining consumer waits for messages that are with other members or
	// await a retry, and drainPoll how often it asks meanwhile.
	drainPatience, drainPoll = 2 * time.Second, 20 * time.Millisecond
)

// feed pulls from one shard, whoever is its master.
type feed struct {
	consumer *Consumer
	shard    string

	seat *seat // guarded by the consumer's lock, as is done
	done bool  // drained, or its shard is gone

	shared        bool
	failingSince  time.Time
	starvedSince  time.Time
	replicaFailed time.Time
}

// supervise owns the feeds, and keeps one for each shard that has partitions.
func (k *Consumer) supervise(r *route) {
	defer close(k.stopped)
	var running sync.WaitGroup
	defer running.Wait()
	ticker := time.NewTicker(routeCheck)
	defer ticker.Stop()
	for {
		k.follow(r, &running)
		select {
		case <-ticker.C:
		case <-k.ctx.Done():
			k.pulse.Add(1)
			return
		}
		k.pulse.Add(1) // so that a slow handler's acks leave before its parcel ends
		if r.fresh() {
			continue
		}
		if next, err := k.client.route(k.pulling, k.topic, false); err == nil {
			r = next
		}
	}
}

func (k *Consumer) follow(r *route, running *sync.WaitGroup) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, shard := range r.Shards {
		if shard != protocol.Retired && k.feeds[shard] == nil {
			f := &feed{consumer: k, shard: shard}
			k.feeds[shard] = f
			running.Go(f.run)
		}
	}
	for shard, f := range k.feeds {
		// A master that was replaced while it is paused never closes its connections.
		if master := r.Brokers[shard].Master; r.fresh() && master != "" && f.seat != nil && f.seat.conn.addr != master {
			f.seat.conn.drop(errors.New("it is no longer the master"))
		}
	}
}

func (f *feed) run() {
	k := f.consumer
	for pauses := (backoff{}); k.pulling.Err() == nil; {
		err := f.connect()
		switch {
		case errors.Is(err, io.EOF) || k.pulling.Err() != nil:
			return
		case f.failingSince.IsZero():
			f.failingSince, pauses = time.Now(), backoff{}
			if f.mayRetry(err) == nil {
				k.notify(Notice{Kind: Retrying, Err: err})
			}
		}
		if err := f.mayRetry(err); err != nil {
			k.halt(err)
			return
		}
		pause(k.pulling, pauses.next())
	}
}

// mayRetry returns the error that ends the consumer, unless another connection may do better.
func (f *feed) mayRetry(err error) error {
	k, failing := f.consumer, time.Since(f.failingSince)
	joined := isClosed(k.joined)
	switch {
	case errors.Is(err, ErrConflict) && joined && failing < k.config.Lease+k.config.Wait:
		return nil // the broker may not yet know that the last connection is dead
	case errors.Is(err, ErrNoTopic) && joined && !k.config.Drain:
		return nil
	case !retriable(err) && !errors.Is(err, ErrFenced) && !errors.Is(err, ErrNoGroup) && !errors.Is(err, ErrCorrupt):
		return err
	case (!joined || k.config.Drain) && failing > k.client.timeout:
		return timeoutError(k.client.timeout, err)
	}
	return nil
}

// connect takes a seat on the shard's master, and returns why it ended. That is io.EOF if the feed has.
func (f *feed) connect() error {
	k := f.consumer
	r, err := k.client.route(k.pulling, k.topic, !k.config.Drain)
	if err != nil {
		return err
	}
	defer r.expire()
	partition := slices.Index(r.Shards, f.shard)
	if partition < 0 {
		f.retire()
		return io.EOF
	}
	addr, err := r.master(partition)
	if err != nil {
		return err
	}
	s := &seat{consumer: k, wake: newBell(), lanes: map[int]*answerLane{}}
	if s.conn, err = k.client.dial(k.pulling, addr, s.receive); err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer context.AfterFunc(k.ctx, s.conn.close)()
	running.Go(s.conn.keepAlive)
	err = f.serve(s, len(r.shard(partition).Replicas) > 0, &running)
	if errors.Is(err, io.EOF) {
		f.finish()
	}
	if errors.Is(err, io.EOF) || k.pulling.Err() != nil {
		<-s.conn.done // the seat stays, for the answers that are still to be given
	}
	s.conn.fail(err)
	<-s.conn.done
	k.pulse.Add(1)
	_ = s.noteUnanswered()
	return err
}

func (f *feed) serve(s *seat, replicated bool, running *sync.WaitGroup) error {
	k := f.consumer
	ctx, cancel := context.WithCancelCause(k.pulling)
	defer cancel(nil)
	defer context.AfterFunc(s.conn.ctx, func() {
		k.pulse.Add(1)
		cancel(s.conn.err())
	})()
	for first := true; ; first = false {
		count, err := k.inbox.awaitRoom(ctx, f.shared)
		if err != nil {
			return err
		}
		wait := k.config.Wait
		switch {
		case first || k.config.Drain && f.starvedSince.IsZero():
			wait = 0
		case k.config.Drain:
			wait = drainPoll
		}
		ranges := replicated && time.Since(f.replicaFailed) > replicaRest
		reply, err := s.conn.call(ctx, k.pullRequest(count, wait, ranges))
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if first {
			k.mu.Lock()
			f.seat = s
			k.mu.Unlock()
			running.Go(s.write)
		}
		if err := f.accept(ctx, s, reply); err != nil {
			return err
		}
	}
}

func (k *Consumer) pullRequest(count int, wait time.Duration, ranges bool) request {
	return request{verb: protocol.Pull, operands: func(l protocol.Line) protocol.Line {
		config := &k.config
		l = l.Arg(k.topic).Arg(k.group).Text("format", "batch").Text("member", k.member).Text("mode", string(config.Mode))
		l = l.Text("from", config.From.String()).Text("topic", k.firstTopic.String())
		l = l.Uint("max", uint64(count)).Uint("bytes", uint64(config.FetchBytes)).Flag("ranges", ranges)
		return config.Filter.addTo(l).Duration("wait", wait).Duration("lease", config.Lease)
	}}
}

// accept puts the messages of a reply in the inbox. It returns io.EOF at the end of a drain.
func (f *feed) accept(ctx context.Context, s *seat, reply *Reply) error {
	k, fields := f.consumer, reply.OK.Operands()
	var id protocol.TopicID
	fields.Fail("topic", id.UnmarshalText(fields.Bytes("topic")))
	mode, count := Mode(fields.Text("mode")), fields.Uint("count")
	s.fetches++
	got := &fetch{seat: s, number: s.fetches, returned: fields.Uint("returned"), shared: mode == Shared}
	if err := fields.Err(); err != nil {
		return err
	}
	if mode == Broadcast && k.config.Member == "" {
		return errNameless
	}
	k.hear(id, &fields)
	f.shared, f.failingSince = got.shared, time.Time{}
	if count == 0 {
		return f.starve(fields.Text("reason"))
	}
	f.starvedSince = time.Time{}
	for _, frame := range reply.Frames {
		operands := frame.Operands()
		if err := got.unpack(k.topic, id, frame, int(operands.Uint("attempt"))); err != nil {
			return err
		}
	}
	ranges, err := decodeRows[protocol.Range](reply, nil)
	for i := 0; err == nil && i < len(ranges); i++ {
		err = f.readRange(ctx, got, id, ranges[i])
	}
	if err != nil {
		return err
	}
	k.inbox.add(got)
	if got.size < smallWrite {
		runtime.Gosched() // so that a handler need not wait while the next PULL is written
	}
	return nil
}

// hear passes on what a reply says besides its messages.
func (k *Consumer) hear(id protocol.TopicID, fields *protocol.Operands) {
	k.mu.Lock()
	recreated := k.topicID != id
	k.topicID = id
	k.mu.Unlock()
	if recreated {
		k.notify(Notice{Kind: TopicRecreated})
	}
	for _, count := range [...]struct {
		name string
		kind NoticeKind
	}{{"skipped", Skipped}, {"expired", Expired}, {"damaged", Damaged}} {
		if n := fields.Uint(count.name); n > 0 {
			k.notify(Notice{Kind: count.kind, Count: n})
		}
	}
	k.join()
}

// starve decides whether an empty reply ends a drain.
func (f *feed) starve(reason string) error {
	k := f.consumer
	switch {
	case !k.config.Drain:
	case reason == "":
		if !f.starvedSince.IsZero() {
			return io.EOF
		}
		f.starvedSince = time.Now() // that reply may have had only a loss to report
	case f.starvedSince.IsZero() || reason == "paused" || !k.inbox.idle():
		f.starvedSince = time.Now()
	case time.Since(f.starvedSince) > drainPatience:
		k.notify(Notice{Kind: LeftBehind})
		return io.EOF
	}
	return nil
}

// finish ends the inbox if this is the last feed of a drain.
func (f *feed) finish() {
	k := f.consumer
	k.mu.Lock()
	defer k.mu.Unlock()
	f.done = true
	for _, other := range k.feeds {
		if !other.done {
			return
		}
	}
	if k.config.Drain {
		k.inbox.end()
	}
}

// retire makes way for another feed, should the shard have partitions again.
func (f *feed) retire() {
	f.finish()
	k := f.consumer
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.feeds, f.shard)
}

// readRange fetches what the master granted without sending it: from the replica named, or else from the
// master after all.
func (f *feed) readRange(ctx context.Context, got *fetch, id protocol.TopicID, r protocol.Range) error {
	k := f.consumer
	for addr, master := r.Replica, got.seat.conn.addr; r.From < r.Next; {
		before := got.count
		err := k.get(ctx, addr, got, id, r)
		if r.From += uint64(got.count - before); err == nil {
			continue
		}
		if f.replicaFailed = time.Now(); addr == master {
			return ErrUnavailable.Errorf("the messages granted cannot be read: %v", err)
		}
		addr = master
	}
	return nil
}

func (k *Consumer) get(ctx context.Context, addr string, got *fetch, id protocol.TopicID, r protocol.Range) error {
	const patience = 2 * time.Second
	if addr == r.Replica {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	reply, err := k.client.call(ctx, addr, request{verb: protocol.Get, operands: func(l protocol.Line) protocol.Line {
		l = l.Arg(k.topic).Number(uint64(r.Partition)).Arg(strconv.FormatUint(r.From, 10)).Text("format", "batch")
		return l.Uint("max", r.Next-r.From).Uint("bytes", uint64(k.config.FetchBytes)).Duration("wait", standInPoll)
	}})
	if err != nil {
		return err
	}
	if fields := reply.OK.Operands(); fields.Text("topic") != id.String() || len(reply.Frames) == 0 {
		return ErrUnavailable.Errorf("%s does not have them", addr)
	}
	for _, frame := range reply.Frames {
		if err := got.unpack(k.topic, id, frame, r.Attempt); err != nil {
			return err
		}
	}
	return nil
}
