package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	storage "github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// bare shows what the machine allows. It is the least that stores messages durably and hands them on: no
// protocol, no index, no event loop, one size of message, and a thread that blocks on each end of a socket.
var (
	bare     = bareSystem(false)
	bareBulk = bareSystem(true)
)

// bareSystem is for large writes, or else for small ones. For those it writes a part of its file beforehand,
// as imago does its journal.
func bareSystem(large bool) *system {
	return &system{
		name:  "a bare program",
		start: func(r *run, _ int) (*servers, error) { return startBare(r, large) },
		connect: func(_ context.Context, s *servers) (_ conn, err error) {
			c := &bareClient{addr: s.nodes[0].addr, large: large, next: &bareRound{done: make(chan struct{})}}
			c.socket, err = c.dial(toPublish)
			return c, err
		},
	}
}

// A connection's first byte says what it is for.
const (
	toPublish byte = iota
	toListen
	toRead
)

type bareServer struct {
	file storage.File

	mu       sync.Mutex
	size     int64
	listener io.Writer
}

func startBare(r *run, large bool) (*servers, error) {
	folder, err := storage.OpenOS(r.folder)
	if err != nil {
		return nil, err
	}
	s := new(bareServer)
	if s.file, err = folder.Create("messages"); err != nil {
		return nil, err
	}
	for at := int64(0); !large && at < 64<<20 && err == nil; at += storage.BlockSize {
		_, err = s.file.WriteAt(make([]byte, storage.BlockSize), at)
	}
	port, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err = errors.Join(err, listenErr, s.file.Sync()); err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	var running sync.WaitGroup
	running.Go(func() {
		for socket, err := blocking(port.Accept()); err == nil; socket, err = blocking(port.Accept()) {
			running.Go(func() { _ = s.serve(socket) }) // the client notices
		}
	})
	r.cleanups = append(r.cleanups, func() error {
		err := port.Close()
		running.Wait()
		return errors.Join(err, s.file.Close())
	})
	return &servers{nodes: []*process{{addr: port.Addr().String()}}}, nil
}

// blocking takes a connection away from Go's poller.
func blocking(socket net.Conn, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	raw, err := socket.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if closed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil || err != nil {
		return nil, errors.Join(closed, err)
	}
	unpace(fd)
	err = unix.SetNonblock(fd, false)
	return os.NewFile(uintptr(fd), "socket"), err
}

func (s *bareServer) serve(socket *os.File) error {
	defer socket.Close()
	buf := make([]byte, 4<<20)
	if _, err := socket.Read(buf[:1]); err != nil {
		return err
	}
	switch buf[0] {
	case toRead:
		return s.send(socket)
	case toListen:
		s.mu.Lock()
		_, _ = io.Copy(socket, io.NewSectionReader(s.file, 0, s.size))
		s.listener = socket
		s.mu.Unlock()
		_, err := socket.Read(buf)
		return err
	}
	for {
		n, err := readMessages(socket, buf)
		if err == nil {
			err = s.store(buf[:n])
		}
		if err == nil {
			_, err = socket.Write(buf[:n/usualSize]) // a byte acknowledges a message
		}
		if err != nil {
			return err
		}
	}
}

// readMessages reads at least one message, and no part of one.
func readMessages(socket io.Reader, buf []byte) (int, error) {
	n, err := socket.Read(buf)
	if part := n % usualSize; err == nil && part > 0 {
		_, err = io.ReadFull(socket, buf[n:n+usualSize-part])
		n += usualSize - part
	}
	return n, err
}

func (s *bareServer) store(messages []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.file.WriteAt(messages, s.size)
	s.size += int64(len(messages))
	if err = errors.Join(err, s.file.Sync()); err == nil && s.listener != nil {
		_, _ = s.listener.Write(messages) // it leaves when it has had enough
	}
	return err
}

func (s *bareServer) send(socket io.Writer) error {
	s.mu.Lock()
	size := s.size
	s.mu.Unlock()
	mapping, err := s.file.Map(int(size))
	if err != nil {
		return err
	}
	defer mapping.Close()
	_, err = socket.Write(mapping.Bytes())
	return err
}

// bareClient sends the messages of the goroutines that wait on it together.
type bareClient struct {
	addr   string
	large  bool
	socket *os.File

	mu       sync.Mutex
	gathered []byte
	next     *bareRound // that they will leave in
	busy     int        // callers of the last round that have not yet seen it end
}

type bareRound struct {
	done chan struct{}
	err  error
}

func (c *bareClient) dial(purpose byte) (*os.File, error) {
	socket, err := blocking(net.Dial("tcp", c.addr))
	if err == nil {
		_, err = socket.Write([]byte{purpose})
	}
	return socket, err
}

func (c *bareClient) close() { c.socket.Close() }

func (c *bareClient) publish(_ context.Context, m *protocol.Message) error {
	c.mu.Lock()
	c.gathered = append(c.gathered, m.Payload...)
	own := c.next
	c.sendIfIdleAndUnlock()
	<-own.done
	c.mu.Lock()
	c.busy--
	c.sendIfIdleAndUnlock()
	return own.err
}

func (c *bareClient) sendIfIdleAndUnlock() {
	messages, round := c.gathered, c.next
	if c.busy > 0 || len(messages) == 0 {
		c.mu.Unlock()
		return
	}
	c.gathered, c.next, c.busy = make([]byte, 0, len(messages)), &bareRound{done: make(chan struct{})}, len(messages)/usualSize
	c.mu.Unlock()
	if _, round.err = c.socket.Write(messages); round.err == nil {
		_, round.err = io.ReadFull(c.socket, messages[:len(messages)/usualSize])
	}
	close(round.done)
}

func (c *bareClient) bulk(_ context.Context, open func() feed) error {
	var acks errgroup.Group
	acks.Go(func() error {
		_, err := io.Copy(io.Discard, c.socket)
		return err
	})
	size := 1
	if c.large {
		size = 1 << 20
	}
	out, next := bufio.NewWriterSize(c.socket, size), open()
	for m := next(); m != nil; m = next() {
		_, _ = out.Write(m.Payload) // Flush tells
	}
	return errors.Join(out.Flush(), unix.Shutdown(int(c.socket.Fd()), unix.SHUT_WR), acks.Wait())
}

func (c *bareClient) consume(_ context.Context, _ group, count int, each sink) error {
	socket, err := c.dial(toListen)
	if err != nil {
		return err
	}
	defer socket.Close()
	return receive(io.LimitReader(socket, int64(count*usualSize)), each)
}

func (c *bareClient) read(_ context.Context, each sink) error {
	socket, err := c.dial(toRead)
	if err != nil {
		return err
	}
	defer socket.Close()
	return receive(socket, each)
}

func receive(socket io.Reader, each sink) error {
	for buf := make([]byte, 256<<10); ; {
		n, err := readMessages(socket, buf)
		protocol.Checksum(buf[:n])
		for at := 0; at < n && err == nil; at += usualSize {
			err = each(0, buf[at:at+usualSize])
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
