package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/protocol"
)

var errPlainText = errors.New("the client does not speak TLS")

// serveTLS is the reader of a TLS connection, from its handshake on.
func (s *Server) serveTLS(tcp *net.TCPConn) {
	wire := &burstConn{Conn: tcp}
	wire.raw, _ = tcp.SyscallConn() // fails only for a TCPConn that was never open
	secure := tls.Server(wire, s.options.TLS)
	greeted, err := s.handshake(secure, wire)
	if err != nil {
		s.log.Debug("a TLS handshake failed", "client", tcp.RemoteAddr(), "error", err)
		if errors.Is(err, errPlainText) {
			s.refuse(tcp, protocol.Denied.Errorf("this port needs TLS; connect again with TLS turned on"))
		} else {
			_ = tcp.Close()
		}
		s.connections.Add(-1)
		return
	}
	c := s.newConn(tcp.RemoteAddr())
	c.mu.Lock()
	c.tls, c.skipReply = secure, greeted
	_ = wire.raw.Control(func(fd uintptr) { c.fd = int(fd) })
	c.mu.Unlock()
	c.open()
	for err == nil {
		err = c.readBurst(wire)
	}
	c.mu.Lock()
	defer c.unlock()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		c.endInput()
	} else {
		c.abort()
	}
}

// handshake serves both a client that speaks first and one that waits to be greeted.
func (s *Server) handshake(secure *tls.Conn, wire *burstConn) (greeted bool, err error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.limits.Load().RequestTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = wire.Close() })
	defer func() {
		if !stop() {
			err = ctx.Err()
		}
	}()
	if s.options.TLSGreeting != nil && wire.silentFor(greetingDelay) {
		greeted = true
		if _, err := wire.Write(s.options.TLSGreeting()); err != nil {
			return greeted, err
		}
	}
	if err := wire.fill(true); err != nil {
		return greeted, err
	}
	const handshakeRecord = 22
	if wire.unread[0] != handshakeRecord {
		return greeted, errPlainText
	}
	return greeted, secure.Handshake()
}

// readBurst waits for input, and passes on all that has come as one run of requests. A TLS read
// alone gives at most 16 KiB, which would make for small batches. It holds no buffer while it waits.
func (c *conn) readBurst(wire *burstConn) error {
	n, err := c.tls.Read(wire.first[:])
	if n == 0 {
		return err
	}
	plain := bursts.Get().(*burst)
	plain[0] = wire.first[0]
	wire.hurried = true
	for more := 0; err == nil && n < len(plain); n += more {
		more, err = c.tls.Read(plain[n:])
	}
	wire.hurried = false
	more := c.receive(plain[:n])
	bursts.Put(plain)
	if !more {
		c.mu.Lock()
		for c.queue != nil {
			c.changed.Wait()
		}
		c.mu.Unlock()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

type burst [readSize / 2]byte

var bursts = sync.Pool{New: func() any { return new(burst) }}

// burstConn reads a socket in large pieces, into a buffer that it has only while bytes are unread.
type burstConn struct {
	net.Conn
	raw syscall.RawConn
	// hurried makes Read fail rather than wait, with the one error that crypto/tls recovers from.
	hurried bool
	held    *burst
	unread  []byte
	first   [1]byte
}

func (b *burstConn) Read(p []byte) (int, error) {
	if err := b.fill(!b.hurried); err != nil {
		return 0, err
	}
	n := copy(p, b.unread)
	if b.unread = b.unread[n:]; len(b.unread) == 0 {
		bursts.Put(b.held)
		b.held, b.unread = nil, nil
	}
	return n, nil
}

// fill makes sure that some bytes are unread.
func (b *burstConn) fill(wait bool) error {
	if len(b.unread) > 0 {
		return nil
	}
	var readErr error
	err := b.raw.Read(func(fd uintptr) (done bool) {
		readErr = b.readNow(int(fd))
		return !wait || !errors.Is(readErr, os.ErrDeadlineExceeded)
	})
	if err != nil {
		return err
	}
	return readErr
}

func (b *burstConn) readNow(fd int) error {
	held := bursts.Get().(*burst)
	n, err := unix.Read(fd, held[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(fd, held[:])
	}
	if n > 0 {
		b.held, b.unread = held, held[:n]
		return nil
	}
	bursts.Put(held)
	switch {
	case err == nil:
		return io.EOF
	case errors.Is(err, unix.EAGAIN):
		return os.ErrDeadlineExceeded
	default:
		return os.NewSyscallError("read", err)
	}
}

// silentFor reports whether nothing comes within the delay. It looks once more at the end, since on
// a busy machine the deadline can pass before the first look.
func (b *burstConn) silentFor(delay time.Duration) bool {
	_ = b.SetReadDeadline(time.Now().Add(delay))
	_ = b.fill(true)
	_ = b.SetReadDeadline(time.Time{})
	return errors.Is(b.fill(false), os.ErrDeadlineExceeded)
}
