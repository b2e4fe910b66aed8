// Package server carries the protocol over TCP and TLS. It owns the sockets, the order of replies
// and the back-pressure, and hands each request to a protocol.Handler. Of imago it imports protocol
// alone.
//
// Event loops read plain connections, so an idle one costs a descriptor and no goroutine or buffer.
// A request that needs no waiting is handled on the loop, and whichever goroutine has a reply ready
// writes it to the socket. A goroutine starts only for what must wait: a slow request (input.go), a
// client that is slow to read (backlog.go), or the close (conn.go).
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sync/semaphore"

	"github.com/imagomq/imago/protocol"
)

// Options configure a server. The zero value serves plain TCP with the default limits.
type Options struct {
	Limits Limits
	// TLS, if set, is required of every client.
	TLS *tls.Config
	// TLSGreeting gives what is sent in plain text to a client that does not begin the handshake,
	// as NATS clients do not. It takes the place of the session's first Reply.
	TLSGreeting func() []byte
	// Turns, if set, is used on a machine with one event loop.
	Turns  Turns
	Logger *slog.Logger
}

// Turns lets the event loop and the disk's goroutine run one after the other, which saves more in wake-ups
// than it loses in overlap when processors are few.
type Turns interface {
	// BeginTurn is called before a read is handled. It must not wait.
	BeginTurn() bool
	// EndTurn follows a true BeginTurn, once the loop has handled every socket that was ready. It may
	// wait for a millisecond.
	EndTurn()
}

// Server serves the connections of one listener.
type Server struct {
	listener net.Listener
	handler  protocol.Handler
	options  Options
	log      *slog.Logger
	loops    *gnet.Client

	limits      atomic.Pointer[Limits]
	descriptors descriptorShares
	connections atomic.Int64        // with those still in their handshake
	queued      atomic.Int64        // bytes held for all connections; see maxQueued
	payloads    *semaphore.Weighted // bytes of large payloads that are still arriving
	starved     atomic.Int64        // connections that wait for payloads
	writers     *semaphore.Weighted // second descriptors, for blocking writes
	refusals    *semaphore.Weighted // refused clients that are given time to read why

	ctx      context.Context // ends when the drain begins
	drain    context.CancelFunc
	running  sync.WaitGroup // the accept loop and every connection
	stopOnce sync.Once
	idle     chan struct{} // closed once running is done
	stopped  chan struct{} // closed once the loops have stopped too

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// New starts serving the listener's TCP connections. The listener is closed by Shutdown.
func New(listener net.Listener, handler protocol.Handler, options Options) (*Server, error) {
	descriptors, err := shareDescriptors()
	if err != nil {
		return nil, err
	}
	s := &Server{
		listener: listener, handler: handler, options: options, log: options.Logger,
		descriptors: descriptors,
		payloads:    semaphore.NewWeighted(maxArriving),
		writers:     semaphore.NewWeighted(int64(descriptors.writers)),
		refusals:    semaphore.NewWeighted(maxRefusals),
		idle:        make(chan struct{}),
		stopped:     make(chan struct{}),
		conns:       make(map[*conn]struct{}),
	}
	if s.log == nil {
		s.log = slog.Default()
	}
	s.SetLimits(options.Limits)
	if s.loops, err = startLoops(s.log, options.Turns); err != nil {
		return nil, fmt.Errorf("start the event loops: %w", err)
	}
	s.ctx, s.drain = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	go s.supervise()
	return s, nil
}

// SetLimits changes the limits. A lower MaxConnections closes no connection.
func (s *Server) SetLimits(limits Limits) {
	if limits.MaxConnections > s.descriptors.connections {
		s.log.Info("the limit on open files allows fewer connections than configured; raise it with ulimit -n",
			"configured", limits.MaxConnections, "allowed", s.descriptors.connections)
	}
	limits = limits.withDefaults()
	limits.MaxConnections = min(limits.MaxConnections, s.descriptors.connections)
	s.limits.Store(&limits)
}

// Connections is the number of clients connected.
func (s *Server) Connections() int { return int(s.connections.Load()) }

// Shutdown takes no more connections or requests, ends the sessions' contexts, and returns once
// every request that a session has seen is answered and every session is closed. If ctx ends first
// it aborts the connections that are left, gives their sessions a moment to close, and fails.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stopOnce.Do(func() {
		s.drain()
		_ = s.listener.Close()
		go func() {
			s.running.Wait()
			close(s.idle)
		}()
	})
	select {
	case <-s.stopped:
		return nil
	case <-ctx.Done():
	}
	left := s.snapshot()
	for _, c := range left {
		c.Abort()
	}
	select {
	case <-s.stopped:
		if len(left) == 0 {
			return nil
		}
	case <-time.After(abortGrace):
	}
	return fmt.Errorf("%d connections were cut before they had drained: %w", len(left), ctx.Err())
}

func (s *Server) snapshot() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*conn, 0, len(s.conns)), maps.Keys(s.conns))
}

// accept outlasts errors such as a shortage of descriptors, which would end gnet's own listener.
func (s *Server) accept() {
	const shortest, longest = 5 * time.Millisecond, time.Second
	for pause := shortest; ; {
		socket, err := s.listener.Accept()
		if err == nil {
			pause = shortest
			s.admit(socket)
			continue
		}
		if s.ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
			return
		}
		s.log.Warn("cannot accept a connection", "error", err, "retry_in", pause)
		select {
		case <-time.After(pause):
			pause = min(2*pause, longest)
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Server) admit(socket net.Conn) {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		s.log.Error("the listener gave a connection that is not TCP", "type", fmt.Sprintf("%T", socket))
		_ = socket.Close()
		return
	}
	if limit := s.limits.Load().MaxConnections; s.Connections() >= limit {
		s.refuse(tcp, protocol.Unavailable.Errorf("the broker has its limit of %d connections; try again later", limit))
		return
	}
	s.connections.Add(1)
	if peer, ok := tcp.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() {
		unpace(tcp)
	}
	if s.options.TLS != nil {
		s.running.Go(func() { s.serveTLS(tcp) })
		return
	}
	c := s.newConn(tcp.RemoteAddr())
	if !c.enroll(tcp) {
		c.endDispatch()
	}
}

// refuse tells a client why it is not served. It reads on for a while, because closing a socket
// with unread input resets it, and the client might then never see the reason.
func (s *Server) refuse(tcp *net.TCPConn, why *protocol.Error) {
	_ = tcp.SetDeadline(time.Now().Add(refusalLinger))
	_, _ = tcp.Write(protocol.AppendError(nil, 0, why))
	if !s.refusals.TryAcquire(1) {
		_ = tcp.Close()
		return
	}
	s.running.Go(func() {
		defer s.refusals.Release(1)
		_ = tcp.CloseWrite()
		_, _ = io.Copy(io.Discard, tcp)
		_ = tcp.Close()
	})
}
