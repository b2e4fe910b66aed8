package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/protocol"
)

// peer is a connection to another broker, which trusts it.
type peer struct {
	conn    net.Conn
	member  shard.Member
	replies *protocol.ReplyReader
	silence time.Duration // if set, a longer wait for bytes is an error
	// idle, if set, is called before each wait for bytes.
	idle func() error
}

func (c *Cluster) dial(ctx context.Context, address string) (*peer, error) {
	ctx, cancel := context.WithTimeout(ctx, max(c.lag(), time.Second))
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	p := &peer{conn: conn}
	if c.options.TLS != nil {
		config := c.options.TLS()
		config.ServerName, _, _ = net.SplitHostPort(address)
		p.conn = tls.Client(conn, config)
	}
	p.replies = protocol.NewReplyReader(p)
	if err = c.introduce(p); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("the broker at %s: %w", address, err)
	}
	return p, nil
}

// Read implements io.Reader for the replies.
func (p *peer) Read(buf []byte) (int, error) {
	if p.idle != nil {
		if err := p.idle(); err != nil {
			return 0, err
		}
	}
	if p.silence > 0 {
		_ = p.conn.SetReadDeadline(time.Now().Add(p.silence)) // it fails only if Read will
	}
	return p.conn.Read(buf)
}

func (p *peer) write(request []byte) error {
	_, err := p.conn.Write(request)
	return err
}

// keepAlive pings until ctx ends, and then closes the connection. A request that takes long can then be
// told from a link that has gone dead, provided that it is tagged.
func (c *Cluster) keepAlive(ctx context.Context, p *peer) {
	p.silence = c.patience()
	context.AfterFunc(ctx, p.close)
	c.spawn(func() {
		for ping := protocol.NewLine(nil, 0, protocol.Ping).End(); pause(ctx, c.patience()/2); {
			if p.write(ping) != nil {
				return
			}
		}
	})
}

// next reads a frame that is neither a greeting nor a PONG.
func (p *peer) next() (*protocol.Frame, error) {
	for {
		if f, err := p.replies.Next(); err != nil || f.Verb != protocol.Greeting && f.Verb != protocol.Pong {
			return f, err
		}
	}
}

// ask sends a request, gives each the frames before the last, and returns the +OK.
func (p *peer) ask(request []byte, each func(*protocol.Frame) error) (*protocol.Frame, error) {
	if err := p.write(request); err != nil {
		return nil, err
	}
	for {
		f, err := p.next()
		switch {
		case err != nil:
			return nil, err
		case f.Err != nil:
			return nil, f.Err
		case f.Verb == protocol.OK:
			return f, nil
		case each != nil:
			if err := each(f); err != nil {
				return nil, err
			}
		}
	}
}

func (p *peer) close() {
	conn := p.conn
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn() // its own Close may wait to say goodbye
	}
	_ = conn.Close()
}
