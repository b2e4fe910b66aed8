package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"
)

// startLoops starts event loops on half of the processors. The rest are for the work that the
// loops hand on.
func startLoops(log *slog.Logger, turns Turns) (*gnet.Client, error) {
	count := max(1, runtime.GOMAXPROCS(0)/2)
	if count > 1 {
		turns = nil
	}
	loops, err := gnet.NewClient(&events{turns: turns},
		gnet.WithNumEventLoop(count),
		gnet.WithReadBufferCap(readSize),
		gnet.WithLogger(loopLogger{log}))
	if err != nil {
		return nil, err
	}
	return loops, loops.Start()
}

// events receives what the loops read. It never writes through them.
//
// gnet cannot pause reading, and closes a socket as soon as its peer half-closes. In both cases the
// connection is parked: it keeps a duplicate of the descriptor, and lets gnet close its own.
type events struct {
	gnet.BuiltinEventEngine
	turns Turns
}

func (*events) OnOpen(socket gnet.Conn) ([]byte, gnet.Action) {
	c := socket.Context().(*conn)
	c.mu.Lock()
	parked := c.fd
	c.fd, c.loop, c.resuming = socket.Fd(), socket, false
	c.enrollments++
	c.unlock()
	if parked == noDescriptor {
		c.open()
	} else {
		_ = unix.Close(parked)
	}
	return nil, gnet.None
}

func (e *events) OnTraffic(socket gnet.Conn) gnet.Action {
	if e.turns != nil && e.turns.BeginTurn() && socket.EventLoop().Execute(context.Background(), e) != nil {
		e.turns.EndTurn()
	}
	data, _ := socket.Next(-1)
	if !socket.Context().(*conn).receive(data) {
		return gnet.Close
	}
	return gnet.None
}

// Run implements gnet.Runnable. A loop calls it after its next pass over the sockets that are ready.
func (e *events) Run(context.Context) error {
	e.turns.EndTurn()
	return nil
}

func (*events) OnClose(socket gnet.Conn, cause error) gnet.Action {
	c := socket.Context().(*conn)
	c.mu.Lock()
	defer c.unlock()
	if errors.Is(cause, io.EOF) {
		c.endInput()
	} else if cause != nil {
		c.abort()
	}
	kept := noDescriptor
	if !c.broken {
		if fd, err := socket.Dup(); err == nil {
			kept = fd
		} else {
			c.server.log.Warn("a connection is cut for want of a descriptor", "client", c.remote, "error", err)
			c.abort()
		}
	}
	c.fd, c.loop = kept, nil
	return gnet.None
}

func (c *conn) parked() bool {
	return c.loop == nil && c.tls == nil && c.fd != noDescriptor && !c.resuming
}

// enroll hands the socket to a loop, and closes it. On failure the connection is aborted.
func (c *conn) enroll(socket net.Conn) (ok bool) {
	c.mu.Lock()
	before := c.enrollments
	c.mu.Unlock()
	// gnet reports no error if the loop cannot watch the socket; it only leaves out OnOpen.
	_, err := c.server.loops.EnrollContext(socket, c)
	c.mu.Lock()
	defer c.unlock()
	if c.enrollments != before {
		return true
	}
	c.server.log.Warn("a connection is cut because no event loop could take it", "client", c.remote, "error", err)
	c.resuming = false
	c.abort()
	return false
}

// resume ends the parking.
func (c *conn) resume() {
	if socket, err := c.parkedSocket(); err == nil {
		c.enroll(socket)
		return
	}
	c.mu.Lock()
	defer c.unlock()
	c.resuming = false
	c.abort()
}

func (c *conn) parkedSocket() (net.Conn, error) {
	c.mu.Lock()
	file, err := c.duplicate()
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	socket, err := net.FileConn(file)
	if err == nil && socket.RemoteAddr() == nil {
		// The peer has reset the connection, and gnet would panic over the missing address.
		_ = socket.Close()
		return nil, net.ErrClosed
	}
	return socket, err
}

// loopLogger keeps gnet off standard output.
type loopLogger struct{ log *slog.Logger }

func (loopLogger) Debugf(string, ...any) {}
func (loopLogger) Infof(string, ...any)  {}

func (l loopLogger) Warnf(format string, args ...any) {
	l.log.Warn("event loop", "detail", fmt.Sprintf(format, args...))
}

func (l loopLogger) Errorf(format string, args ...any) {
	l.log.Error("event loop", "detail", fmt.Sprintf(format, args...))
}

func (l loopLogger) Fatalf(format string, args ...any) { l.Errorf(format, args...) }
