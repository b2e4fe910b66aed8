package cluster

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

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
