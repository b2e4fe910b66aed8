package imago

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	dialTimeout = 5 * time.Second
	// A connection that owes replies is pinged after one quiet beat, and dropped after quietBeats.
	beat       = 2 * time.Second
	quietBeats = 5
)

var errSilent = errors.New("the broker does not answer")

// conn is a connection to one broker. Any number of tagged requests may wait on it at once.
type conn struct {
	client   *Client
	addr     string
	socket   net.Conn
	replies  *protocol.ReplyReader
	untagged func(*protocol.Frame) error
	heard    atomic.Bool // bytes came since keepAlive last looked

	ctx  context.Context // ends with the reason why the connection broke
	fail context.CancelCauseFunc
	done chan struct{} // closed once no more frames will be handled

	writing turn
	out     []byte

	mu      sync.Mutex
	lastTag uint64
	calls   map[uint64]*call
}

// request is a line to send. Its operands add the arguments and options.
type request struct {
	verb     *protocol.Verb
	operands func(protocol.Line) protocol.Line
	payload  []byte
	// each, if set, takes the frames before the last in place of the Reply. It runs on the
	// connection's goroutine, and its error breaks the connection.
	each func(*protocol.Frame) error
}

// call is a request that has been sent.
type call struct {
	conn  *conn
	each  func(*protocol.Frame) error
	reply Reply
	err   error
	done  chan struct{}
}

// dial opens a connection of the caller's own and logs in. Frames with no tag go to untagged, on the
// connection's goroutine; if that is nil, one breaks the connection.
func (c *Client) dial(ctx context.Context, addr string, untagged func(*protocol.Frame) error) (*conn, error) {
	cn := &conn{
		client: c, addr: addr, untagged: untagged,
		done: make(chan struct{}), writing: newTurn(), calls: make(map[uint64]*call),
	}
	cn.ctx, cn.fail = context.WithCancelCause(c.ctx)
	limited, cancel := context.WithTimeoutCause(cn.ctx, dialTimeout, errSilent)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	err := cn.open(limited)
	for tries := 1; tries < 4 && greetedInPlain(err); tries++ {
		cn.socket.Close()
		err = cn.open(limited)
	}
	if err == nil && c.spawn(cn.read) {
		return cn, nil
	}
	if cn.socket != nil {
		cn.socket.Close()
	}
	defer cn.close()
	switch {
	case c.ctx.Err() != nil:
		return nil, ErrClosed
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, ErrDenied):
		return nil, err
	case limited.Err() != nil:
		err = fmt.Errorf("%w; check the address, and whether it needs TLS", errSilent)
	}
	return nil, connectionError(addr, err)
}

// greetedInPlain is true of a broker with no TLS, but also of one that took this client for a NATS
// client because its handshake came late.
func greetedInPlain(err error) bool {
	e, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok && string(e.RecordHeader[:]) == "INFO "
}

func (cn *conn) open(ctx context.Context) error {
	socket, err := cn.client.dialer(ctx, "tcp", cn.addr)
	if err != nil {
		return err
	}
	context.AfterFunc(cn.ctx, func() { socket.Close() })
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	cn.socket = socket
	if config := cn.client.tls; config != nil {
		if config = config.Clone(); config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(cn.addr)
		}
		cn.socket = tls.Client(socket, config)
	}
	cn.replies = protocol.NewReplyReader(cn)
	cn.replies.Allocate = protocol.NewBuffer
	err = cn.greet()
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (cn *conn) greet() error {
	f, err := cn.replies.Next()
	if err != nil {
		return err
	}
	if f.Err != nil {
		return f.Err
	}
	info, err := cn.noteInfo(f)
	switch {
	case err != nil:
		return err
	case info.TLSRequired && cn.client.tls == nil:
		return ErrDenied.Errorf("the broker at %s needs TLS", cn.addr)
	case cn.client.user != "":
		return cn.logIn()
	case info.AuthRequired:
		return ErrDenied.Errorf("the broker at %s needs a user and a password", cn.addr)
	}
	return nil
}

func (cn *conn) noteInfo(f *protocol.Frame) (info protocol.Info, err error) {
	if f.Verb != protocol.Greeting || json.Unmarshal(f.Payload, &info) != nil || info.ImagoVersion == "" {
		return info, errors.New("the server is not an imago broker")
	}
	cn.client.maxPayload.Store(int64(info.MaxPayload))
	return info, nil
}

func (cn *conn) logIn() error {
	line := protocol.NewLine(nil, 0, protocol.Auth).Arg(cn.client.user).Arg(cn.client.password)
	if _, err := cn.socket.Write(line.End()); err != nil {
		return err
	}
	for {
		switch f, err := cn.replies.Next(); {
		case err != nil:
			return err
		case f.Err != nil:
			return f.Err
		case f.Verb == protocol.OK:
			return nil
		}
	}
}

// Read feeds the reply parser, and notes that the broker is alive.
func (cn *conn) Read(p []byte) (int, error) {
	n, err := cn.socket.Read(p)
	cn.heard.Store(true)
	return n, err
}

// read handles frames until the connection breaks.
func (cn *conn) read() {
	defer close(cn.done)
	for {
		f, err := cn.replies.Next()
		if err == nil {
			err = cn.handle(f)
		}
		if err != nil {
			cn.drop(err)
			cn.socket.Close()
			return
		}
	}
}

func (cn *conn) handle(f *protocol.Frame) error {
	switch {
	case f.Verb == protocol.Greeting:
		cn.client.routeChanges.Add(1)
		_, err := cn.noteInfo(f)
		return err
	case f.Tag != 0:
		return cn.answer(f)
	case cn.untagged != nil:
		return cn.untagged(f)
	case f.Err != nil:
		return f.Err
	}
	return unexpected(f)
}

func unexpected(f *protocol.Frame) error {
	return fmt.Errorf("the broker sent %s, which answers no request", f.Verb.Name)
}

func (cn *conn) answer(f *protocol.Frame) error {
	last := f.Verb == protocol.OK || f.Verb == protocol.Err || f.Verb == protocol.Pong
	cn.mu.Lock()
	call := cn.calls[f.Tag]
	if last {
		delete(cn.calls, f.Tag)
	}
	cn.mu.Unlock()

	switch {
	case call == nil:
		return unexpected(f)
	case f.Err != nil:
		call.err = f.Err
	case last:
		call.reply.OK = f.Clone()
	case call.each != nil:
		return call.each(f)
	case f.Verb == protocol.Row:
		call.reply.Rows = append(call.reply.Rows, bytes.Clone(f.Payload))
	default:
		call.reply.Frames = append(call.reply.Frames, keep(f))
	}
	if last {
		close(call.done)
	}
	return nil
}

// keep clones a frame, but not a payload that is already the caller's.
func keep(f *protocol.Frame) *protocol.Frame {
	if f.Verb.Body == protocol.LineBody {
		return f.Clone()
	}
	bare := *f
	bare.Payload = nil
	kept := bare.Clone()
	kept.Payload = f.Payload
	return kept
}

// call sends a request and waits for its reply.
func (cn *conn) call(ctx context.Context, r request) (*Reply, error) {
	call, err := cn.start(ctx, r)
	if err != nil {
		return nil, err
	}
	return call.wait(ctx)
}

// start sends a request under a new tag. Requests leave in the order in which start returns.
func (cn *conn) start(ctx context.Context, r request) (*call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := cn.writing.take(ctx); err != nil {
		return nil, err
	}
	defer cn.writing.give()
	cn.lastTag++
	line := protocol.NewLine(protocol.Reuse(cn.out), cn.lastTag, r.verb)
	if r.operands != nil {
		line = r.operands(line)
	}
	// The broker would close the connection, which others share.
	if room := protocol.MaxLine - len(" 4294967295\r\n"); len(line) > room {
		return nil, ErrTooLarge.Errorf("the %s request has %d bytes, and the limit is %d", r.verb.Name, len(line), room)
	}
	if r.verb.Body == protocol.PayloadBody || r.verb.Body == protocol.BatchBody {
		cn.out = line.Payload(r.payload)
	} else {
		cn.out = line.End()
	}

	call := &call{conn: cn, each: r.each, done: make(chan struct{})}
	cn.mu.Lock()
	cn.calls[cn.lastTag] = call
	cn.mu.Unlock()
	if len(cn.out) > smallWrite {
		defer context.AfterFunc(ctx, func() { cn.drop(errors.New("a request was cancelled half sent")) })()
	}
	if _, err := cn.socket.Write(cn.out); err != nil {
		cn.drop(err)
	}
	return call, nil
}

// wait returns the reply. If the context ends first, the broker still handles the request.
func (c *call) wait(ctx context.Context) (*Reply, error) {
	select {
	case <-c.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.conn.done:
		select {
		case <-c.done:
		default:
			return nil, c.conn.err()
		}
	}
	if c.err != nil {
		return nil, c.err
	}
	return &c.reply, nil
}

// keepAlive breaks the connection if the broker goes silent while it owes replies. A paused broker
// keeps its sockets open, and only a PING tells it from one that holds a long poll.
func (cn *conn) keepAlive() {
	var pings sync.WaitGroup
	defer pings.Wait()
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for quiet := 0; quiet < quietBeats; {
		select {
		case <-cn.ctx.Done():
			return
		case <-ticker.C:
		}
		if cn.heard.Swap(false) || cn.waiting() == 0 {
			quiet = 0
		} else if quiet++; quiet == 1 {
			// The write may block, and any reply at all will do.
			pings.Go(func() { _, _ = cn.start(cn.ctx, request{verb: protocol.Ping}) })
		}
	}
	cn.drop(errSilent)
}

// waiting is the number of tagged requests that are unanswered.
func (cn *conn) waiting() int {
	cn.mu.Lock()
	defer cn.mu.Unlock()
	return len(cn.calls)
}

// drop breaks the connection for a reason that a retry may cure.
func (cn *conn) drop(cause error) { cn.fail(connectionError(cn.addr, cause)) }

func (cn *conn) close() { cn.fail(ErrClosed) }

func (cn *conn) broken() bool { return cn.ctx.Err() != nil }

func (cn *conn) err() error { return context.Cause(cn.ctx) }
