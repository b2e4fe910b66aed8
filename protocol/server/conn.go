package server

import (
	"context"
	"crypto/tls"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/protocol"
)

// conn is one client. It implements protocol.Conn.
type conn struct {
	server     *Server
	remote     net.Addr
	tls        *tls.Conn // nil for plain TCP
	ctx        context.Context
	cancel     context.CancelFunc
	inputEnded chan struct{}
	ignoreStop func() bool // takes the connection off the server's context

	// These change under mu, and are read without it before each request.
	finishing atomic.Bool // no more requests are taken
	crowded   atomic.Bool // the connection is over a bound

	mu      sync.Mutex
	changed sync.Cond
	// fd is used only under mu, and is replaced before it is closed, so that no write can reach a
	// recycled descriptor. It belongs to loop if that is set, else to tls, else to the conn itself.
	fd          int
	loop        gnet.Conn
	resuming    bool // a goroutine is handing the socket back to a loop
	enrollments int  // how often a loop has taken the socket
	eof         bool // everything that the client sent has been read
	broken      bool
	closing     bool // close has started
	released    bool // close no longer needs the socket
	workers     int  // functions given to Go
	counted     int  // this connection's part of Server.queued

	input
	output
}

const noDescriptor = -1

// newConn returns a connection whose dispatcher is the caller, who goes on to open it.
func (s *Server) newConn(remote net.Addr) *conn {
	c := &conn{server: s, remote: remote, fd: noDescriptor, inputEnded: make(chan struct{})}
	c.changed.L = &c.mu
	c.parser.Grammar = protocol.Requests
	c.dispatching, c.progress.fresh = true, true
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	s.running.Add(1)
	s.mu.Lock()
	s.conns[c] = struct{}{}
	s.mu.Unlock()
	c.ignoreStop = context.AfterFunc(s.ctx, c.Finish)
	return c
}

func (c *conn) open() {
	defer c.endDispatch()
	defer c.containPanic()
	c.session = c.server.handler.Open(c)
}

// containPanic is deferred around every call of a session, whose fault then costs one connection.
func (c *conn) containPanic() {
	if fault := recover(); fault != nil {
		c.server.log.Error("a session panicked, so its connection is closed",
			"client", c.remote, "panic", fault, "stack", string(debug.Stack()))
		c.Abort()
	}
}

func (c *conn) contained(call func()) {
	defer c.containPanic()
	call()
}

func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) InputEnded() <-chan struct{} { return c.inputEnded }

func (c *conn) Go(work func(ctx context.Context)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken || c.closing || c.workers >= protocol.MaxTagged {
		return false
	}
	c.workers++
	go func() {
		c.contained(func() { work(c.ctx) })
		c.mu.Lock()
		defer c.unlock()
		c.workers--
	}()
	return true
}

func (c *conn) Finish() {
	c.mu.Lock()
	defer c.unlock()
	c.finish()
}

func (c *conn) finish() {
	c.finishing.Store(true)
	c.queue = c.queue.recycle()
	c.signalInputEnded()
}

func (c *conn) Abort() {
	c.mu.Lock()
	defer c.unlock()
	c.abort()
}

func (c *conn) abort() {
	if c.broken {
		return
	}
	c.broken = true
	c.cancel()
	c.finish()
	c.dropOutput()
	if c.fd != noDescriptor {
		// This wakes whoever is blocked on the socket, through any descriptor.
		_ = unix.Shutdown(c.fd, unix.SHUT_RDWR)
	}
}

func (c *conn) signalInputEnded() {
	select {
	case <-c.inputEnded:
	default:
		close(c.inputEnded)
	}
}

// unlock ends every critical section that changes the connection's state.
func (c *conn) unlock() {
	c.advance()
	c.mu.Unlock()
}

// advance does whatever the connection's state now calls for.
func (c *conn) advance() {
	c.account()
	c.changed.Broadcast()
	// A finishing connection reads on and discards, or a client that writes before it reads would hang.
	if c.parked() && !c.eof && !c.broken && !c.released && (!c.dispatching || c.finishing.Load()) {
		c.resuming = true
		go c.resume()
	}
	if !c.dispatching && !c.closing && (c.eof || c.finishing.Load()) {
		c.closing = true
		go c.close()
	}
}

// account brings the server's total and the crowded flag up to date.
func (c *conn) account() {
	const grain = 4 << 10 // keeps small exchanges off the shared counter
	pending := c.reserved + c.behind
	if held := (c.queue.size() + c.taken + c.unsent() + pending) / grain * grain; held != c.counted {
		c.server.queued.Add(int64(held - c.counted))
		c.counted = held
	}
	crowded := c.unsent() >= c.bound(maxUnsent) || pending >= c.bound(maxReserved)
	if crowded != c.crowded.Load() {
		c.crowded.Store(crowded)
	}
}

// bound is the usual bound, unless the server as a whole holds too much.
func (c *conn) bound(usual int) int {
	if c.server.queued.Load() > maxQueued {
		return tightBound
	}
	return usual
}

// await waits, with mu held, until done or the connection breaks. Nothing stays gathered meanwhile.
func (c *conn) await(done func() bool) error {
	if !done() {
		c.flush()
		c.advance()
	}
	for !c.broken && !done() {
		c.changed.Wait()
	}
	if c.broken {
		return net.ErrClosed
	}
	return nil
}

// close is the one way out for a connection, whether it ended in good order or broke.
func (c *conn) close() {
	c.releasePayload()
	if c.session != nil {
		c.closeSession()
	}
	c.linger()
	c.releaseSocket()

	s := c.server
	c.ignoreStop()
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	s.connections.Add(-1)
	s.running.Done()
}

func (c *conn) closeSession() {
	if cut := c.parser.Unfinished(); cut != nil && !c.finishing.Load() {
		c.contained(func() { c.session.Try(cut) })
	}
	c.contained(c.session.Flush)
	c.mu.Lock()
	for c.workers > 0 {
		c.changed.Wait()
	}
	_ = c.await(func() bool { return c.head == nil })
	c.mu.Unlock()
	c.contained(c.session.Close)
}

// linger sends the last output, and waits until closing is safe. Input that meets a closed socket
// resets the connection, which destroys the replies that are still on their way.
func (c *conn) linger() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.await(func() bool { return c.unsent() == 0 && !c.writing }) != nil {
		return
	}
	if c.tls != nil {
		c.mu.Unlock()
		_ = c.tls.CloseWrite()
		c.mu.Lock()
	}
	_ = unix.Shutdown(c.fd, unix.SHUT_WR)
	for start := time.Now(); time.Since(start) < c.server.limits.Load().RequestTimeout; {
		elapsed := false
		timer := time.AfterFunc(quietTime, func() {
			c.mu.Lock()
			defer c.unlock()
			elapsed = true
		})
		c.discarded = false
		err := c.await(func() bool { return c.eof || elapsed })
		timer.Stop()
		if err != nil || c.eof || delivered(c.fd) && (!c.discarded || time.Since(start) > lingerTime) {
			return
		}
	}
}

func (c *conn) releaseSocket() {
	c.mu.Lock()
	defer c.unlock()
	c.released = true
	for c.resuming || c.writing {
		c.changed.Wait()
	}
	fd := c.fd
	c.fd = noDescriptor
	c.abort() // from here on output is dropped
	switch {
	case c.loop != nil:
		_ = c.loop.Close()
	case c.tls != nil:
		_ = c.tls.NetConn().Close()
	case fd != noDescriptor:
		_ = unix.Close(fd)
	}
}
