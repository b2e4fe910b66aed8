package nats

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/imagomq/imago/protocol"
)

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
