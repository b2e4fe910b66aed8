package server

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// send puts parts next on the wire. Small ones stay in ready until a flush.
func (c *conn) send(parts ...[]byte) {
	switch size := sizeOf(parts); {
	case c.broken || size == 0:
	case size >= gatherSize && !c.writing && c.tls == nil:
		c.writeThrough(parts)
	default:
		if c.ready = c.ready.append(parts...); c.ready.size() >= gatherSize {
			c.flush()
		}
	}
}

// flush writes as much of ready as the socket takes at once. The rest is the backlog, for which a
// goroutine is started.
func (c *conn) flush() {
	if c.ready == nil || c.writing {
		return
	}
	if c.tls == nil {
		c.consume(c.written(unix.Write(c.fd, c.ready.data)))
	}
	c.startBacklog()
}

// writeThrough writes from the caller's memory, and copies only what the socket does not take.
func (c *conn) writeThrough(parts [][]byte) {
	const maxVector = 1024
	rest := make([][]byte, 0, 8)
	gathered := c.ready.size()
	if gathered > 0 {
		rest = append(rest, c.ready.data)
	}
	rest = append(rest, parts...)
	sent := 0
	for full := false; len(rest) > 0 && !full; {
		vector := rest[:min(len(rest), maxVector)]
		n := c.written(unix.Writev(c.fd, vector))
		sent, full = sent+n, n < sizeOf(vector)
		if gathered > 0 && sent < gathered {
			rest = parts
			break
		}
		rest = skipBytes(rest, n)
	}
	c.consume(min(sent, gathered))
	if c.broken || len(rest) == 0 {
		return
	}
	// The parts may be a mapped file, so the copy may panic. Half a reply cannot be taken back.
	torn := sent > gathered
	defer func() {
		if torn {
			c.abort()
		}
	}()
	c.ready = c.ready.append(rest...)
	torn = false
	c.startBacklog()
}

func skipBytes(parts [][]byte, n int) [][]byte {
	for len(parts) > 0 && n >= len(parts[0]) {
		n, parts = n-len(parts[0]), parts[1:]
	}
	if n > 0 {
		parts[0] = parts[0][n:]
	}
	return parts
}

// written interprets the result of a write that does not block. EFAULT is left for the copy that
// follows to meet, so that the caller hears of it.
func (c *conn) written(n int, err error) int {
	if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EFAULT) {
		c.abort()
	}
	return max(n, 0)
}

// consume drops n bytes from the front of ready.
func (c *conn) consume(n int) {
	if n >= c.ready.size() {
		c.ready = c.ready.recycle()
	} else if n > 0 {
		c.ready.data = c.ready.data[:copy(c.ready.data, c.ready.data[n:])]
	}
}

func (c *conn) startBacklog() {
	if c.ready != nil {
		c.ready, c.writing, c.wroteAt = c.ready.compact(), true, time.Now()
		go c.writeBacklog()
	}
}

func (c *conn) writeBacklog() {
	const step = 256 << 10 // how often waiters hear of progress
	c.mu.Lock()
	defer c.unlock()
	sink, release := c.blockingWriter()
	defer release()
	for c.ready != nil {
		backlog := c.ready
		c.ready = nil
		for rest := backlog.data; len(rest) > 0 && !c.broken; {
			c.inFlight = len(rest)
			c.unlock()
			n, err := sink.Write(rest[:min(len(rest), step)])
			c.mu.Lock()
			if rest, c.wroteAt = rest[n:], time.Now(); err != nil {
				c.abort()
			}
		}
		backlog.recycle()
	}
	c.writing, c.inFlight = false, 0
}

// blockingWriter returns a writer that waits for the client.
func (c *conn) blockingWriter() (sink io.Writer, release func()) {
	if c.tls != nil {
		return c.tls, func() {}
	}
	if spare := c.server.writers; spare.TryAcquire(1) {
		if file, err := c.duplicate(); err == nil {
			return file, func() {
				_ = file.Close()
				spare.Release(1)
			}
		}
		spare.Release(1)
	}
	return pollingWriter{c}, func() {}
}

// duplicate gives the socket a second descriptor, which Go's poller watches.
func (c *conn) duplicate() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(c.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// pollingWriter serves when there is no descriptor to spare, as when thousands of clients do not
// read. Unlike other writers it may take only part of its bytes.
type pollingWriter struct{ c *conn }

func (w pollingWriter) Write(data []byte) (int, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, sweepInterval) {
		if n, err := w.writeNow(data); n > 0 || err != nil {
			return n, err
		}
		time.Sleep(pause)
	}
}

func (w pollingWriter) writeNow(data []byte) (int, error) {
	c := w.c
	c.mu.Lock()
	defer c.unlock()
	if c.broken {
		return 0, net.ErrClosed
	}
	return c.written(unix.Write(c.fd, data)), nil
}
