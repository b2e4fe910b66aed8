package cluster

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Brokers prove to each other that they know the cluster's id and secret, without sending either:
//
//	PEER <dialler>/<nonce>
//	+OK nonce=<answerer>/<nonce> proof=<HMAC of "answer" and both>
//	PEER <dialler>/<nonce> <HMAC of "dial" and both>
//	+OK
//
// where a broker is named as <broker id>/<storage id>.

// peer is a connection to another broker, which trusts it.
type peer struct {
	conn    net.Conn
	member  shard.Member
	replies *protocol.ReplyReader
	silence time.Duration // if set, a longer wait for bytes is an error
	// idle, if set, is called before each wait for bytes.
	idle func() error
}

func (c *Cluster) newNonce() string {
	return fmt.Sprintf("%d/%d/%s", c.self.Broker, c.self.Storage, rand.Text())
}

func memberOf(nonce string) (m shard.Member) {
	_, _ = fmt.Sscanf(nonce, "%d/%d/", &m.Broker, &m.Storage) // the proof vouches for the form
	return m
}

func (c *Cluster) proof(parts ...string) string {
	mac := hmac.New(sha256.New, []byte(c.view.ClusterID()+" "+c.options.Secret))
	mac.Write([]byte(strings.Join(parts, " ")))
	return hex.EncodeToString(mac.Sum(nil))
}

var errNotPeer = protocol.Denied.Errorf("the brokers are not of one cluster, or their cluster.secret differs")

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

func (c *Cluster) introduce(p *peer) error {
	mine := c.newNonce()
	answer, err := p.ask(protocol.NewLine(nil, 0, protocol.Peer).Arg(mine).End(), nil)
	if err != nil {
		return err
	}
	fields := answer.Operands()
	theirs := fields.Text("nonce")
	if !hmac.Equal(fields.Bytes("proof"), []byte(c.proof("answer", mine, theirs))) {
		return errNotPeer
	}
	p.member = memberOf(theirs)
	_, err = p.ask(protocol.NewLine(nil, 0, protocol.Peer).Arg(mine).Arg(c.proof("dial", mine, theirs)).End(), nil)
	return err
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

// peerSession is what this broker knows of a connection from another. Its requests are untagged, so
// one is handled at a time.
type peerSession struct {
	theirs, mine string // nonces
	member       shard.Member
	holds        map[log.ID]shard.History
	sender       *sender
}

func (c *Cluster) answerPeer(r *engine.Request) error {
	s := r.Session
	if r.Tag != 0 {
		return protocol.Syntax.Errorf("PEER takes no tag")
	}
	if len(r.Args) == 1 {
		state := &peerSession{theirs: string(r.Args[0]), mine: c.newNonce()}
		if _, again := c.peers.LoadOrStore(s, state); again {
			s.Conn.Finish()
			return errNotPeer
		}
		s.OnClose(func() { c.peers.Delete(s) })
		r.OK = r.OK.Text("nonce", state.mine).Text("proof", c.proof("answer", state.theirs, state.mine))
		return nil
	}
	state := c.peerSession(s)
	if state == nil || !hmac.Equal(r.Args[1], []byte(c.proof("dial", state.theirs, state.mine))) {
		s.Conn.Finish()
		return errNotPeer
	}
	state.member = memberOf(state.theirs)
	s.Trust()
	return nil
}

func (c *Cluster) peerSession(s *engine.Session) *peerSession {
	value, _ := c.peers.Load(s)
	state, _ := value.(*peerSession)
	return state
}
