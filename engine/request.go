package engine

import (
	"context"
	"errors"

	"github.com/imagomq/imago/protocol"
)

// Request is a request that is being answered off the event loops.
type Request struct {
	*protocol.Frame
	Session *Session
	// Out gathers the lines before the last, until Send.
	Out []byte
	// OK is the last line if all goes well. A handler adds its fields.
	OK protocol.Line

	broker   *Broker
	send     func(parts ...[]byte)
	borrowed *[]byte // backs Out from withRoom until it is sent, so a request that waits holds no buffer
	filling  bool    // within withRoom
}

const (
	// sendSize is how much a reply gathers before it is sent on.
	sendSize = 256 << 10
	// worthAWrite is the size from which a write of its own costs less than a copy.
	worthAWrite = 32 << 10
)

// serve answers a request through its handler.
func (s *Session) serve(ctx context.Context, f *protocol.Frame, send func(...[]byte)) {
	if f.Verb.Right == protocol.RightAny { // it describes something, and builds its rows whole
		s.describing <- struct{}{}
		defer func() { <-s.describing }()
	}
	r := &Request{Frame: f, Session: s, OK: protocol.NewLine(nil, f.Tag, protocol.OK), broker: s.broker, send: send}
	if f.Verb == protocol.TopicRoute && f.Tag != 0 { // a program, and not a person at a prompt
		s.followsRoute.Store(true)
	}
	err := s.broker.cluster.Relay(ctx, r, func() error {
		if do := handlers[f.Verb].do; do != nil {
			return do(ctx, r)
		}
		return protocol.Conflict.Errorf("%s needs a cluster, and this broker is standalone", f.Verb.Name)
	})
	switch {
	case errors.Is(err, ErrAnswered):
	case err != nil:
		r.Out = protocol.AppendError(r.Out, f.Tag, refusal(err))
	default:
		r.Out = append(r.Out, r.OK.End()...)
	}
	r.Send()
}

// ErrAnswered is what a handler returns if it has sent the last line itself.
var ErrAnswered = errors.New("the request has been answered")

// Send sends what has gathered in Out, and then any further parts, which are not copied if the
// client takes them at once. Whoever sends much waits for room between sends.
func (r *Request) Send(parts ...[]byte) {
	if len(r.Out) > 0 || len(parts) > 0 {
		r.send(append([][]byte{r.Out}, parts...)...)
		r.Out = r.Out[:0]
	}
	if r.borrowed != nil && !r.filling {
		*r.borrowed = r.Out
		returnBuffer(r.borrowed)
		r.borrowed, r.Out = nil, nil
	}
}

// withRoom lets fill add about a megabyte to the connection, once the client has taken what was there.
// Requests take turns at it, and wait for their turn empty-handed.
func (r *Request) withRoom(fill func() error) error {
	turn := &r.Session.sendTurn
	if !turn.TryLock() {
		r.Send()
		turn.Lock()
	}
	defer turn.Unlock()
	if err := r.Session.Conn.WaitForRoom(); err != nil {
		return err
	}
	if r.borrowed == nil {
		r.borrowed = borrowBuffer()
		r.Out = append(*r.borrowed, r.Out...)
	}
	r.filling = true
	err := fill()
	r.filling = false
	if len(r.Out) == 0 || len(r.Out) >= worthAWrite { // within the turn, so that the next finds less room
		r.Send()
	}
	return err
}

// SendRow adds a ROW to the reply.
func SendRow[T any](r *Request, row T) error {
	if err := r.Session.Conn.WaitForRoom(); err != nil {
		return err
	}
	r.Out = protocol.AppendJSON(r.Out, r.Tag, protocol.Row, row)
	return r.Pace()
}

// Pace sends what has gathered in Out if that is much, at the pace at which the client reads.
func (r *Request) Pace() error {
	if len(r.Out) < sendSize {
		return nil
	}
	r.Session.sendTurn.Lock()
	defer r.Session.sendTurn.Unlock()
	err := r.Session.Conn.WaitForRoom()
	r.Send()
	return err
}

// TopicName is the first argument.
func (r *Request) TopicName() string { return string(r.Args[0]) }

// Topic finds the topic that the request names.
func (r *Request) Topic() (*Topic, error) { return r.broker.Topic(r.TopicName()) }

// openTopic is Topic for a request that creates the topic on first use, and says so in its reply.
func (r *Request) openTopic(ctx context.Context) (*Topic, error) {
	t, created, err := r.broker.OpenTopic(ctx, r.TopicName())
	r.OK = r.OK.Flag("created", created)
	return t, err
}
