package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/protocol"
)

// textClient publishes in bulk with pipelined text PUBs, and leaves the rest to the Go client.
type textClient struct {
	conn
	socket  net.Conn
	replies *bufio.Reader
}

// connectText sends its PUBs to the node with this index.
func connectText(node int) func(context.Context, *servers) (conn, error) {
	return func(ctx context.Context, s *servers) (conn, error) {
		socket, replies, err := greeted(s.nodes[node].addr)
		if err != nil {
			return nil, err
		}
		c, err := goClient{}.connect(ctx, s)
		if err != nil {
			socket.Close()
		}
		return &textClient{c, socket, replies}, err
	}
}

// greeted connects, and reads the broker's INFO.
func greeted(addr string) (net.Conn, *bufio.Reader, error) {
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	replies := bufio.NewReaderSize(socket, 64<<10)
	if _, err = replies.ReadSlice('\n'); err != nil {
		socket.Close()
	}
	return socket, replies, err
}

func (c *textClient) close() {
	c.socket.Close()
	c.conn.close()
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
