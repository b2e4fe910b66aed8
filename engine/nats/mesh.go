package nats

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync"

	"github.com/imagomq/imago/protocol"
)

// What one broker sends another. Nothing is answered: the other has a link of its own. A word that
// may be empty is written after a "=".
var (
	wantVerb   = &protocol.Verb{Name: "WANT", Args: []string{"subject", "[queue]"}}
	unwantVerb = &protocol.Verb{Name: "UNWANT", Args: []string{"subject", "[queue]"}}
	// passVerb carries a message to subscribers, and askVerb carries one to the master of its stream.
	// Their bodies are of the kind that has room for a stored message with its header.
	passVerb = &protocol.Verb{Name: "PASS", Args: relayedArgs, Body: protocol.BatchBody}
	askVerb  = &protocol.Verb{Name: "ASK", Args: relayedArgs, Body: protocol.BatchBody}

	relayedArgs = []string{"subject", "=shown", "=reply", "=topic", "=queue", "header size"}
	peerGrammar = &protocol.Grammar{Plain: true, Verbs: []*protocol.Verb{passVerb, askVerb, wantVerb, unwantVerb}}
)

func appendInterest(dst []byte, verb string, in interest) []byte {
	return append(dst, verb+" "+in.subject+" "+in.queue+protocol.LineEnd...)
}

func appendRelayed(dst []byte, verb *protocol.Verb, m *message, queue string) []byte {
	dst = append(append(append(dst, verb.Name...), ' '), m.subject...)
	dst = append(append(append(append(dst, " ="...), m.shown...), " ="...), m.reply...)
	dst = append(append(append(append(dst, " ="...), m.topic...), " ="...), queue...)
	dst = append(strconv.AppendInt(append(dst, ' '), int64(len(m.header)), 10), ' ')
	return appendBody(dst, m.header, m.payload)
}

// link is the way to another broker.
type link struct {
	cut  context.CancelCauseFunc
	more chan struct{}

	mu      sync.Mutex
	queue   []byte
	writing int
}

var errPeerBehind = errors.New("the other broker reads too slowly")

func (l *link) push(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue)+l.writing > MaxUnsent {
		l.cut(errPeerBehind)
		return
	}
	l.queue = append(l.queue, data...)
	select {
	case l.more <- struct{}{}:
	default:
	}
}

func (l *link) unsent() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queue) + l.writing
}

// take swaps the queue for a spare buffer.
func (l *link) take(spare []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.queue
	l.queue, l.writing = protocol.Reuse(spare), len(taken)
	return taken
}

// Link carries this broker's subscriptions, live messages and requests to another, over a connection
// that the other trusts, until that fails or ctx ends. It closes the connection. Brokers are named by
// their advertised addresses, and each keeps one link to every other.
func (s *Server) Link(ctx context.Context, self, peer string, conn io.ReadWriteCloser) error {
	ctx, cut := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		_, err := io.Copy(io.Discard, conn)
		cut(errors.Join(io.EOF, err))
	})
	running.Go(func() {
		<-ctx.Done()
		_ = conn.Close()
	})

	l := &link{cut: cut, more: make(chan struct{}, 1)}
	l.push(append(append([]byte("CONNECT "), encode(connectOptions{Peer: self})...), lineEnd...))
	s.router.attach(peer, l)
	defer s.router.detach(peer, l)
	for data := []byte(nil); ctx.Err() == nil; {
		if data = l.take(data); len(data) == 0 {
			select {
			case <-l.more:
			case <-ctx.Done():
			}
		} else if _, err := conn.Write(data); err != nil {
			cut(err)
		}
	}
	return context.Cause(ctx)
}

func (r *router) attach(peer string, l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links[peer] = l
	var all []byte
	for in := range r.wanted {
		all = appendInterest(all, wantVerb.Name, in)
	}
	l.push(all)
}

func (r *router) detach(peer string, l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.links[peer] == l {
		delete(r.links, peer)
	}
}

func (c *client) handlePeer(wait *waitPermit, f *protocol.Frame) (done bool) {
	if f.Verb == wantVerb || f.Verb == unwantVerb {
		c.noteInterest(f)
		return true
	}
	m := message{subject: f.Args[0], shown: f.Args[1][1:], reply: f.Args[2][1:], payload: f.Payload}
	if topic := f.Args[3][1:]; string(topic) != c.lastTopic {
		c.lastTopic = string(topic)
	}
	switch m.topic = c.lastTopic; {
	case !m.splitHeader(f.Args[5]):
		c.fail(unknownOperation)
	case f.Verb == passVerb:
		c.outbox.sendHere(&m, f.Args[4][1:])
	case isJetStream(m.subject):
		return c.handleJetStream(wait, &m)
	default:
		if st := c.claimant(m.subject); st != nil {
			return c.store(wait, st, &m)
		}
		c.noResponders(&m)
	}
	return true
}

func (c *client) noteInterest(f *protocol.Frame) {
	in := interest{subject: string(f.Args[0])}
	if len(f.Args) == 2 {
		in.queue = string(f.Args[1])
	}
	switch sub := c.remote[in]; {
	case sub == nil && f.Verb == wantVerb:
		c.remote[in] = &subscription{interest: in, peer: c.options.Peer}
		c.server.router.add(c.remote[in])
	case sub != nil && f.Verb == unwantVerb:
		delete(c.remote, in)
		c.server.router.remove(sub)
	}
}
