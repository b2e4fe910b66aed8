package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine/access"
	"github.com/imagomq/imago/protocol"
)

// Session answers one connection. It implements protocol.Session.
type Session struct {
	Conn      protocol.Conn
	Publisher Publisher
	// Intercept, once a request's handler has set it, is tried on the event loop in place of the
	// verb's own way there. It returns true if it has answered, or has reserved a slot.
	Intercept atomic.Pointer[func(*protocol.Frame) bool]

	broker       *Broker
	user         atomic.Pointer[access.User] // as of the login; nil before it
	loginTimer   *time.Timer
	failedLogins int
	followsRoute atomic.Bool // so it is told when routes change

	// The state of a run of publishes.
	message        protocol.Message
	target         *Topic
	targetSettings *Settings
	created        bool

	// sendTurn lets one request at a time fill the connection, however many are running.
	sendTurn sync.Mutex
	// describing has a place for each request that is building a report.
	describing chan struct{}
	members    memberships

	mu      sync.Mutex
	onClose []func()
}

// maxDescribing is how many reports one connection may have in the making. Further ones wait.
const maxDescribing = 8

// Open implements protocol.Handler.
func (b *Broker) Open(conn protocol.Conn) protocol.Session { return b.NewSession(conn) }

// NewSession greets a new connection.
func (b *Broker) NewSession(conn protocol.Conn) *Session {
	s := &Session{Conn: conn, broker: b, describing: make(chan struct{}, maxDescribing)}
	s.Publisher.broker = b
	b.sessions.Store(s, struct{}{})
	b.counters.connections.Add(1)
	if s.User() == nil {
		s.loginTimer = time.AfterFunc(b.Settings().LoginTimeout, func() {
			if s.User() == nil {
				conn.Push(protocol.AppendError(nil, 0, protocol.Denied.Errorf("no login came in time; send AUTH <user> <password> first")))
				conn.Abort()
			}
		})
	}
	conn.Reply(b.Greeting())
	return s
}

// Greeting is the INFO line.
func (b *Broker) Greeting() []byte {
	settings := b.Settings()
	info := protocol.Info{
		ImagoVersion: b.options.Version,
		MaxPayload:   settings.MaxPayload,
		AuthRequired: len(settings.Users) > 0,
		ServerID:     b.store.StorageID(),
		ServerName:   "imago",
	}
	if b.options.Greet != nil {
		b.options.Greet(&info)
	}
	return protocol.AppendJSON(nil, 0, protocol.Greeting, info)
}

// AnnounceRoutes greets again every client that has asked for a route, so that it asks anew.
func (b *Broker) AnnounceRoutes() {
	greeting := b.Greeting()
	for key := range b.sessions.Range {
		if s := key.(*Session); s.followsRoute.Load() && s.Conn.Unsent() == 0 {
			s.Conn.Push(greeting)
		}
	}
}

// Try implements protocol.Session.
func (s *Session) Try(f *protocol.Frame) bool {
	if f.Err != nil {
		s.refuse(f, f.Err)
		return true
	}
	if isPublish(f) {
		return s.publish(false, f)
	}

	s.flushPublishes()
	if err := s.authorize(f); err != nil {
		s.refuse(f, err)
		return true
	}
	h := handlers[f.Verb]
	if intercept := s.Intercept.Load(); intercept != nil && f.Verb.NamesTopic() {
		if s.members.flush(); (*intercept)(f) {
			return true
		}
	} else if h.try != nil && h.try(s, f) {
		return true
	}
	s.members.flush()
	if f.Tag == 0 || h.inOrder {
		return false
	}
	f = f.Clone()
	if !s.Conn.Go(func(ctx context.Context) { s.serve(ctx, f, s.Conn.Push) }) {
		s.refuse(f, protocol.Unavailable.Errorf("%d tagged requests are running already; wait for one", protocol.MaxTagged))
	}
	return true
}

// Do implements protocol.Session.
func (s *Session) Do(ctx context.Context, f *protocol.Frame) {
	if isPublish(f) {
		s.publish(true, f)
		return
	}
	// Earlier requests take effect first, so that a GET finds what the PUB before it stored.
	if s.Conn.Settle() == nil {
		s.serve(ctx, f, s.Conn.Reply)
	}
}

// Flush implements protocol.Session.
func (s *Session) Flush() {
	s.flushPublishes()
	s.members.flush()
}

func (s *Session) flushPublishes() {
	if size := s.Publisher.Size(); size > 0 {
		s.members.flush()
		s.Publisher.Flush(publishReplies{s.Conn.Reserve(size), s.created})
	}
	s.message, s.created = protocol.Message{}, false // a refused payload must not be kept either
}

// Close implements protocol.Session.
func (s *Session) Close() {
	if s.loginTimer != nil {
		s.loginTimer.Stop()
	}
	s.members.close()
	for _, closed := range s.onClose {
		closed()
	}
	s.broker.sessions.Delete(s)
	s.broker.counters.connections.Add(-1)
}

// OnClose has a function called when the session closes.
func (s *Session) OnClose(closed func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onClose = append(s.onClose, closed)
}

// refuse answers a request with an error, in its turn.
func (s *Session) refuse(f *protocol.Frame, err error) {
	s.Flush()
	s.Conn.Reply(protocol.AppendError(nil, f.Tag, refusal(err)))
}
