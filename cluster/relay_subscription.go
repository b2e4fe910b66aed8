package cluster

import (
	"context"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// subscription keeps a plain client's SUB standing on every shard's master, through failovers and
// growth. The window applies to each shard.
type subscription struct {
	relay   *relay
	member  *relayedMember
	request protocol.Frame
	// answered is closed once the client has its +OK, which must precede the first message.
	answered chan struct{}
	streams  map[string]*shardStream
}

type shardStream struct {
	link     *link
	call     *call
	outcomes chan error // of the SUB, and then of what ends it
	fields   []protocol.Option
}

func (y *relay) subscribe(ctx context.Context, r *engine.Request, local func() error) error {
	o := r.Operands()
	linger := o.Duration("wait", 0, protocol.MaxWait)
	if o.Err() != nil || wantsBatches(r) {
		return local()
	}
	m, request, err := y.claim(r)
	if err != nil {
		return err
	}
	s := &subscription{relay: y, member: m, request: request, answered: make(chan struct{}), streams: map[string]*shardStream{}}
	defer close(s.answered)
	var first *shardStream
	err = y.cluster.persist(ctx, r.TopicName(), func() (err error) {
		for _, shard := range y.shardsFor(r.TopicName()) {
			if first, err = s.open(shard); err == nil {
				break
			}
		}
		return err
	})

	left, leave := context.WithCancel(y.links.ctx)
	ended := make(chan struct{})
	end := func() {
		leave()
		for _, stream := range s.streams {
			stream.link.forget(stream.call)
		}
		y.release(groupKeyOf(r.Frame), m)
		close(ended)
	}
	y.mu.Lock()
	m.unsubscribe = func() {
		leave()
		<-ended
	}
	y.mu.Unlock()
	if err == nil && !y.session.Conn.Go(func(ctx context.Context) {
		defer end()
		defer context.AfterFunc(ctx, leave)()
		<-s.answered
		s.keep(left, linger)
	}) {
		err = protocol.Unavailable.Errorf("%d tagged requests and subscriptions are running already; end one", protocol.MaxTagged)
	}
	if err != nil {
		end()
		return err
	}
	r.Out = append(r.Out, r.OK.Options(first.fields).End()...)
	r.Send()
	return engine.ErrAnswered
}

func (s *subscription) open(shard string) (*shardStream, error) {
	y := s.relay
	master, err := y.links.to(shard)
	if err != nil {
		return nil, err
	}
	stream := &shardStream{link: master, outcomes: make(chan error, 2)}
	var out []byte
	gather := func(f *protocol.Frame) error {
		out = appendFrame(out, f, s.request.Tag)
		return nil
	}
	flush := func() error {
		defer func() { out = protocol.Reuse(out) }()
		return s.deliver(out)
	}
	stream.call = &call{standing: true, each: gather, flush: flush, done: func(ok *protocol.Frame, err error) {
		if ok != nil {
			stream.fields = ok.Clone().Options
			y.noteJoined(s.member, shard, master) // before the first message, whose ACK needs it
		}
		stream.outcomes <- err
	}}
	master.start(s.request, stream.call)
	if err := <-stream.outcomes; err != nil {
		return nil, err
	}
	s.streams[shard] = stream
	return stream, nil
}

func (s *subscription) deliver(frames []byte) error {
	<-s.answered
	conn := s.relay.session.Conn
	if err := s.allowed(); err != nil {
		return err
	}
	s.member.delivered.Store(true)
	conn.Push(frames)
	return conn.WaitForRoom()
}

func (s *subscription) allowed() error {
	return s.relay.session.User().Check(s.request.Verb.Right, string(s.request.Args[0]))
}

// keep lasts until the member leaves, or its client can answer no more. One that has half-closed and
// holds nothing is kept for linger.
func (s *subscription) keep(ctx context.Context, linger time.Duration) {
	conn := s.relay.session.Conn
	inputEnded, lingerUntil := conn.InputEnded(), time.Time{}
	for {
		if err := s.mend(); err != nil && !s.relay.cluster.mayPass(err, string(s.request.Args[0])) {
			conn.Push(protocol.AppendError(nil, s.request.Tag, protocol.AsError(err, protocol.Unavailable)))
			for _, stream := range s.streams { // or the other shards would go on giving it messages
				stream.link.start(protocol.Frame{Verb: protocol.Leave, Args: s.request.Args}, &call{done: func(*protocol.Frame, error) {}})
			}
			if s.request.Tag == 0 {
				conn.Finish() // the error would otherwise pass for the reply to a later request
			}
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-inputEnded:
			inputEnded, lingerUntil = nil, time.Now().Add(linger)
		case <-time.After(roundWait):
		}
		if inputEnded == nil && (s.member.delivered.Load() || time.Now().After(lingerUntil)) {
			return
		}
	}
}

// mend subscribes on each shard where there is no stream.
func (s *subscription) mend() (failure error) {
	if err := s.allowed(); err != nil {
		return err
	}
	for _, shard := range s.relay.shardsFor(string(s.request.Args[0])) {
		if stream := s.streams[shard]; stream != nil {
			select {
			case err := <-stream.outcomes:
				if delete(s.streams, shard); !protocol.AsError(err, protocol.Unavailable).Code.Retriable() {
					return protocol.Fenced.Errorf("the subscription has ended: %v", err)
				}
			default:
				continue
			}
		}
		if _, err := s.open(shard); err != nil {
			failure = err
		}
	}
	return failure
}
