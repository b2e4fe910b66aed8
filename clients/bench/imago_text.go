package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/protocol"
)

// textClient publishes with text PUBs on one socket, and reads back with the Go client.
type textClient struct {
	servers *servers
	socket  net.Conn
	replies *bufio.Reader

	mu      sync.Mutex
	request []byte
}

// connectText sends its PUBs to the node with this index.
func connectText(node int) func(context.Context, *servers) (conn, error) {
	return func(_ context.Context, s *servers) (conn, error) {
		socket, replies, err := greeted(s.nodes[node].addr)
		return &textClient{servers: s, socket: socket, replies: replies}, err
	}
}

// greeted connects, and reads the broker's INFO.
func greeted(addr string) (net.Conn, *bufio.Reader, error) {
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	replies := bufio.NewReaderSize(socket, 16<<10)
	if _, err = replies.ReadSlice('\n'); err != nil {
		socket.Close()
	}
	return socket, replies, err
}

func (c *textClient) close() { c.socket.Close() }

func (c *textClient) read(ctx context.Context, each sink) error {
	reader, err := goClient{}.connect(ctx, c.servers)
	if err != nil {
		return err
	}
	defer reader.close()
	return reader.read(ctx, each)
}

func (c *textClient) publish(_ context.Context, m *protocol.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.request = appendPub(c.request[:0], m)
	if _, err := c.socket.Write(c.request); err != nil {
		return err
	}
	return c.awaitAcks(1)
}

func (c *textClient) bulk(ctx context.Context, open func() feed) error {
	const perWrite = 1024
	unanswered := make(chan int, window/perWrite-2) // the writer and the reader each hold one more
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer close(unanswered)
		var requests []byte
		for next, count := open(), perWrite; count == perWrite; {
			for requests, count = requests[:0], 0; count < perWrite; count++ {
				m := next()
				if m == nil {
					break
				}
				requests = appendPub(requests, m)
			}
			select {
			case unanswered <- count:
			case <-ctx.Done():
				return ctx.Err()
			}
			if _, err := c.socket.Write(requests); err != nil {
				return err
			}
		}
		return nil
	})
	both.Go(func() error {
		for count := range unanswered {
			if err := c.awaitAcks(count); err != nil {
				return err
			}
		}
		return nil
	})
	return both.Wait()
}

func appendPub(to []byte, m *protocol.Message) []byte {
	to = append(to, "PUB "+topic+" "...)
	if len(m.Key) > 0 {
		to = append(append(append(to, "key="...), m.Key...), ' ')
	}
	to = append(strconv.AppendInt(to, int64(len(m.Payload)), 10), "\r\n"...)
	return append(append(to, m.Payload...), "\r\n"...)
}

func (c *textClient) awaitAcks(count int) error {
	for count > 0 {
		line, err := c.replies.ReadSlice('\n')
		switch {
		case err != nil:
			return err
		case bytes.HasPrefix(line, []byte("+OK")):
			count--
		case !bytes.HasPrefix(line, []byte("INFO")):
			return fmt.Errorf("the broker replied %q", line)
		}
	}
	return nil
}
