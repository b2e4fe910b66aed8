package nats

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

var (
	pubVerb       = &protocol.Verb{Name: "PUB", Args: []string{"subject", "[reply]"}, Body: protocol.PayloadBody}
	headerPubVerb = &protocol.Verb{Name: "HPUB", Args: []string{"subject", "reply or header size", "[header size]"}, Body: protocol.PayloadBody}
	subVerb       = &protocol.Verb{Name: "SUB", Args: []string{"subject", "queue or sid", "[sid]"}}
	unsubVerb     = &protocol.Verb{Name: "UNSUB", Args: []string{"sid", "[count]"}}
	connectVerb   = &protocol.Verb{Name: "CONNECT", Body: protocol.LineBody}

	clientGrammar = &protocol.Grammar{
		Plain: true,
		Verbs: []*protocol.Verb{pubVerb, headerPubVerb, subVerb, unsubVerb, protocol.Ping, protocol.Pong, connectVerb},
	}
)

// Clients act on the exact text of an error, and close on one that they do not know.
const (
	unknownOperation = "Unknown Protocol Operation"
	notAuthorized    = "Authorization Violation"
	payloadTooLarge  = "Maximum Payload Violation"
	lineTooLong      = "Maximum Control Line Exceeded"
	tooManySubs      = "maximum subscriptions exceeded"
	invalidSubject   = "Invalid Subject"
	invalidPublish   = "Invalid Publish Subject"
	slowConsumer     = "Slow Consumer"
)

// connectOptions is the argument of CONNECT.
type connectOptions struct {
	Verbose      bool   `json:"verbose"`
	Echo         bool   `json:"echo"`
	Headers      bool   `json:"headers"`
	NoResponders bool   `json:"no_responders"`
	User         string `json:"user,omitempty"`
	Password     string `json:"pass,omitempty"`
	// Peer is the address of the broker that is connecting.
	Peer string `json:"imago_peer,omitempty"`
}

// client answers a connection that has sent CONNECT. It implements protocol.Session.
type client struct {
	server  *Server
	session *engine.Session
	conn    protocol.Conn
	options connectOptions
	login   atomic.Pointer[login]
	cutOff  atomic.Bool

	// These belong to whoever is handling a request.
	outbox  outbox
	storing storing
	acking  acking

	// These are for a client that is another broker.
	remote    map[interest]*subscription
	lastTopic string // saves a copy for each message

	mu         sync.Mutex
	subs       map[string]*subscription
	subscribed int // the weight of subs
}

func newClient(s *Server, session *engine.Session) *client {
	return &client{server: s, session: session, conn: session.Conn, outbox: outbox{router: &s.router}, subs: map[string]*subscription{}}
}

// Try implements protocol.Session.
func (c *client) Try(f *protocol.Frame) bool {
	// Another broker is never stalled, as it speaks for many clients.
	stalled := c.outbox.congested && c.remote == nil
	return f.Verb != protocol.Connect && !stalled && c.handle(nil, f)
}

// Do implements protocol.Session.
func (c *client) Do(ctx context.Context, f *protocol.Frame) {
	if c.outbox.congested && c.remote == nil {
		c.outbox.congested = false
		time.Sleep(stallTime)
	}
	if f.Verb == protocol.Connect {
		c.connect(ctx, f)
	} else {
		c.handle(&waitPermit{ctx}, f)
	}
}

// waitPermit is a handler's leave to wait. One that has none and would need it does nothing, and
// returns false.
type waitPermit struct{ ctx context.Context }

func (c *client) handle(wait *waitPermit, f *protocol.Frame) (done bool) {
	switch {
	case f.Err != nil && c.remote != nil:
		c.server.broker.Logger().Warn("dropped a NATS message from another broker", "broker", c.options.Peer, "error", f.Err)
	case f.Err != nil:
		c.refuseFrame(f)
	case c.remote != nil:
		return c.handlePeer(wait, f)
	case c.user() == nil:
		c.fail(notAuthorized)
	case f.Verb == pubVerb || f.Verb == headerPubVerb:
		return c.handlePublish(wait, f)
	case f.Verb == subVerb:
		c.handleSubscribe(f)
	case f.Verb == unsubVerb:
		c.handleUnsubscribe(f)
	case f.Verb == protocol.Ping:
		c.Flush()
		c.conn.Reply([]byte("PONG\r\n"))
	case f.Verb == connectVerb:
		c.fail(unknownOperation)
	}
	return true
}

// Flush implements protocol.Session.
func (c *client) Flush() {
	c.outbox.flush()
	c.flushStored()
	c.flushAcks()
}

// Close implements protocol.Session.
func (c *client) Close() {
	c.mu.Lock()
	subs := c.subs
	c.subs = nil
	c.mu.Unlock()
	for _, sub := range subs {
		c.server.router.remove(sub)
	}
	for _, sub := range c.remote {
		c.server.router.remove(sub)
	}
	c.session.Close()
}

func (c *client) connect(ctx context.Context, f *protocol.Frame) {
	c.options = connectOptions{Verbose: true, Echo: true}
	if json.Unmarshal(f.Payload, &c.options) != nil {
		c.fail(unknownOperation)
		return
	}
	if c.session.Trusted() {
		c.remote = map[interest]*subscription{}
		c.conn.SetGrammar(peerGrammar)
		return
	}
	err := c.session.Login(ctx, c.options.User, c.options.Password)
	c.options.Password = ""
	switch {
	case errors.Is(err, protocol.Denied):
		c.fail(notAuthorized)
	case err != nil:
		c.conn.Finish() // without a word, so that the client tries again
	default:
		c.conn.SetGrammar(clientGrammar)
		c.confirm()
	}
}

func (c *client) confirm() {
	if c.options.Verbose {
		c.conn.Push([]byte("+OK\r\n"))
	}
}

func errorLine(text string) []byte { return []byte("-ERR '" + text + "'\r\n") }

func (c *client) warn(text string) {
	c.Flush()
	c.conn.Reply(errorLine(text))
}

func (c *client) fail(text string) {
	c.warn(text)
	c.conn.Finish()
}

func (c *client) refuseFrame(f *protocol.Frame) {
	switch {
	case f.Err.Code != protocol.TooLarge:
		c.fail(unknownOperation)
	case f.Verb == nil:
		c.fail(lineTooLong)
	default:
		c.fail(payloadTooLarge)
	}
}

// admits refuses words that could not be written into another client's line.
func (c *client) admits(words [][]byte, refusal string) bool {
	for _, word := range words {
		if len(word) > MaxSubject {
			c.fail(lineTooLong)
			return false
		} else if !fitsLine(word) {
			c.warn(refusal)
			return false
		}
	}
	return true
}

func (c *client) push(data []byte) {
	if c.conn.Unsent() <= MaxUnsent {
		c.conn.Push(data)
	} else if !c.cutOff.Swap(true) {
		c.server.broker.Logger().Warn("cut off a NATS client that reads too slowly", "client", c.conn.RemoteAddr().String())
		c.conn.Push(errorLine(slowConsumer))
		c.conn.Abort()
	}
}

func (c *client) unsent() int { return c.conn.Unsent() }

func parseNumber(digits []byte) (uint64, bool) {
	n, err := strconv.ParseUint(string(digits), 10, 63)
	return n, err == nil
}
