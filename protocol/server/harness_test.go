package server

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/protocol"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	if address := os.Getenv(crowdAddress); address != "" {
		os.Exit(runCrowd(address))
	}
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

// script is a Handler whose requests are PUBs, with the topic saying what to do.
type script struct {
	conns   chan protocol.Conn // the first few connections
	slots   chan protocol.Slot // from "hold"
	doing   chan context.Context
	release chan struct{} // ends "wait"
	handled atomic.Int64
	open    atomic.Int64
}

func (s *script) Open(conn protocol.Conn) protocol.Session {
	s.open.Add(1)
	conn.Reply([]byte("INFO {}\r\n"))
	select {
	case s.conns <- conn:
	default:
	}
	return &scriptSession{script: s, conn: conn}
}

type scriptSession struct {
	*script
	conn protocol.Conn
}

var pong = [][]byte{[]byte("PONG\r\n")}

func line(text []byte) []byte { return append(bytes.Clone(text), "\r\n"...) }

func (s *scriptSession) Try(request *protocol.Frame) bool {
	switch {
	case request.Err != nil:
		s.conn.Reply(protocol.AppendError(nil, 0, request.Err))
	case request.Verb == protocol.Ping:
		s.conn.Reply(pong...)
	case request.Verb == protocol.Quit:
		s.conn.Finish()
	default:
		switch string(request.Args[0]) {
		case "echo":
			s.conn.Reply(request.Payload, []byte("\r\n"))
		case "sum":
			s.conn.Reply(fmt.Appendf(nil, "%d\r\n", protocol.Checksum(request.Payload)))
		case "hold":
			s.slots <- s.conn.Reserve(len(request.Payload))
		case "later":
			go s.conn.Reserve(0).Fill(line(request.Payload))
		case "big":
			size, _ := strconv.Atoi(string(request.Payload))
			s.conn.Reply(filler[:size], []byte("\r\n"))
		case "panic":
			panic("in Try")
		case "go-panic":
			s.conn.Go(func(context.Context) { panic("in Go") })
		default:
			return false
		}
	}
	s.handled.Add(1)
	return true
}

var filler = bytes.Repeat([]byte("0123456789abcdef"), 1<<19)

func (s *scriptSession) Do(ctx context.Context, request *protocol.Frame) {
	switch string(request.Args[0]) {
	case "do-panic":
		panic("in Do")
	case "wait":
		s.conn.Reply([]byte("waiting\r\n"))
		s.doing <- ctx
		select {
		case <-s.release:
		case <-ctx.Done():
		}
	case "plain":
		s.conn.SetGrammar(&protocol.Grammar{Plain: true})
	case "settle":
		_ = s.conn.Settle()
	}
	s.conn.Reply(line(request.Payload))
}

func (s *scriptSession) Flush() {}
func (s *scriptSession) Close() { s.open.Add(-1) }

type fixture struct {
	*script
	t      testing.TB
	server *Server
	secure bool
	logged lockedBuffer
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return listener
}

// serve starts a server, and at the end of the test checks that it has let go of everything.
func serve(t testing.TB, listener net.Listener, options Options) *fixture {
	t.Helper()
	f := &fixture{t: t, secure: options.TLS != nil, script: &script{
		conns: make(chan protocol.Conn, 8), slots: make(chan protocol.Slot, 1<<10),
		doing: make(chan context.Context, 8), release: make(chan struct{}),
	}}
	options.Logger = slog.New(slog.NewTextHandler(&f.logged, nil))
	var err error
	f.server, err = New(listener, f.script, options)
	check(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = f.server.Shutdown(ctx)
		s := f.server
		if f.open.Load() != 0 || s.Connections() != 0 || s.queued.Load() != 0 || !s.payloads.TryAcquire(maxArriving) {
			t.Errorf("left over: %d sessions, %d connections, %d bytes queued, or room for payloads",
				f.open.Load(), s.Connections(), s.queued.Load())
		}
	})
	return f
}

// overBoth runs a test over plain TCP and over TLS.
func overBoth(t *testing.T, limits Limits, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	for name, config := range map[string]*tls.Config{"tcp": nil, "tls": serverTLS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, serve(t, listen(t), Options{Limits: limits, TLS: config}))
		})
	}
}

var serverTLS, clientTLS = func() (*tls.Config, *tls.Config) {
	certificate := credentials.NewCertificate()
	client := certificate.Client()
	client.ServerName = "127.0.0.1"
	return certificate.Server(), client
}()

type client struct {
	net.Conn
	t   testing.TB
	tcp *net.TCPConn
	in  *bufio.Reader
}

// dial connects without TLS, and reads nothing.
func (f *fixture) dial() *client {
	f.t.Helper()
	socket, err := net.Dial("tcp", f.server.listener.Addr().String())
	check(f.t, err)
	f.t.Cleanup(func() { _ = socket.Close() })
	check(f.t, socket.SetDeadline(time.Now().Add(patience)))
	return &client{Conn: socket, t: f.t, tcp: socket.(*net.TCPConn), in: bufio.NewReader(socket)}
}

func (f *fixture) connect() *client {
	f.t.Helper()
	c := f.dial()
	if f.secure {
		c.startTLS()
	}
	c.expect("INFO {}")
	return c
}

func (c *client) startTLS() {
	c.Conn = tls.Client(c.tcp, clientTLS)
	c.in = bufio.NewReader(c.Conn)
}

func (c *client) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	check(c.t, err)
}

// stream sends text count times in the background, until the connection fails.
func (c *client) stream(text string, count int) {
	data := []byte(text)
	go func() {
		for range count {
			if _, err := c.Write(data); err != nil {
				return
			}
		}
	}()
}

func (c *client) halfClose() {
	c.t.Helper()
	check(c.t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

func (c *client) reset() {
	check(c.t, c.tcp.SetLinger(0))
	check(c.t, c.tcp.Close())
}

func (c *client) readLine() string {
	c.t.Helper()
	text, err := c.in.ReadString('\n')
	check(c.t, err)
	return strings.TrimSuffix(text, "\r\n")
}

func (c *client) expect(lines ...string) {
	c.t.Helper()
	for _, want := range lines {
		if got := c.readLine(); got != want {
			c.t.Fatalf("got %s (%d bytes), want %s (%d)", protocol.Excerpt(got), len(got), protocol.Excerpt(want), len(want))
		}
	}
}

func (c *client) expectError(code protocol.Code, mention string) {
	c.t.Helper()
	if got := c.readLine(); !strings.HasPrefix(got, "-ERR "+string(code)+" ") || !strings.Contains(got, mention) {
		c.t.Fatalf("got %q, want %s with %q", got, code, mention)
	}
}

// expectEnd wants an orderly close, and no reset.
func (c *client) expectEnd() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.in); err != nil || len(rest) > 0 {
		c.t.Fatalf("got %s and %v, want the end", protocol.Excerpt(rest), err)
	}
}

func sized(topic string, payload []byte) string {
	return fmt.Sprintf("PUB %s %d\n%s\n", topic, len(payload), payload)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func next[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("gave up waiting for an event")
		panic("unreachable")
	}
}

// is evaluates a condition on a connection's state.
func is(c *conn, condition func() bool) func() bool {
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return condition()
	}
}

// paused reports whether the server has stopped reading a connection.
func paused(c *conn) func() bool {
	return is(c, func() bool { return c.parked() || c.tls != nil && c.queue.size() >= maxInput })
}

// pass makes the server sweep as if d went by with nothing arriving.
func (f *fixture) pass(d time.Duration) {
	now := time.Now()
	f.server.sweep(now)
	f.server.sweep(now.Add(d))
}
