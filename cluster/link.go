package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/imagomq/imago/protocol"
)

// link carries tagged requests to one broker, any number at once. It connects in the background, and
// once it has failed it stays failed.
type link struct {
	address   string
	ctx       context.Context
	fail      context.CancelCauseFunc
	wake      chan struct{}
	reached   atomic.Bool // a request may have left
	unflushed *call       // the last whose each was called; for the link's goroutine alone

	mu      sync.Mutex
	out     []byte
	lastTag uint64
	calls   map[uint64]*call
}

// call is a request on a link. Its functions run on the link's goroutine.
type call struct {
	// each, if set, takes the frames before the last. Its error breaks the link.
	each func(*protocol.Frame) error
	// flush, if set, follows each run of calls to each that came together. Its error breaks the link.
	flush func() error
	// done is called once, with the +OK or with an error. A broken link's is Unavailable, and
	// MaybeStored unless nothing was sent.
	done func(ok *protocol.Frame, err error)
	// standing means that frames go on after the +OK, as for SUB. Then done is called for the +OK and
	// again for what ends them.
	standing bool
	tag      uint64
}

// newLink links to a shard's master, for as long as it is that; or with no shard, to any broker.
func (c *Cluster) newLink(ctx context.Context, shard, address string) *link {
	l := &link{address: address, wake: make(chan struct{}, 1), calls: map[uint64]*call{}}
	unwatch := func() {}
	if shard != "" {
		ctx, unwatch = c.whileMaster(ctx, shard, address)
	}
	l.ctx, l.fail = context.WithCancelCause(ctx)
	c.spawn(func() {
		defer unwatch()
		l.fail(l.run(c))
		l.failCalls()
	})
	return l
}

func (l *link) run(c *Cluster) error {
	p, err := c.dial(l.ctx, l.address)
	if err != nil {
		return err
	}
	var writer sync.WaitGroup
	defer writer.Wait()
	c.keepAlive(l.ctx, p)
	l.reached.Store(true)
	p.idle = l.flush
	writer.Go(func() { l.fail(l.write(p)) })
	err = l.read(p)
	l.fail(err)
	return err
}

func (l *link) write(p *peer) error {
	for out := []byte(nil); ; {
		select {
		case <-l.ctx.Done():
			return nil
		case <-l.wake:
		}
		l.mu.Lock()
		out, l.out = l.out, protocol.Reuse(out)
		l.mu.Unlock()
		if err := p.write(out); err != nil {
			return err
		}
	}
}

func (l *link) read(p *peer) error {
	for {
		f, err := p.next()
		if err != nil {
			return err
		}
		l.mu.Lock()
		waiting := l.calls[f.Tag]
		if waiting != nil && (f.Err != nil || f.Verb == protocol.OK && !waiting.standing) {
			delete(l.calls, f.Tag)
		}
		l.mu.Unlock()
		if waiting != l.unflushed || f.Err != nil || f.Verb == protocol.OK {
			if err := l.flush(); err != nil {
				l.fail(err) // and the next read ends; this call may be out of the table, so it goes on
			}
		}
		switch {
		case waiting == nil && f.Err != nil:
			return f.Err
		case waiting == nil:
		case f.Err != nil:
			waiting.done(nil, f.Err)
		case f.Verb == protocol.OK:
			waiting.done(f, nil)
		case waiting.each != nil:
			l.unflushed = waiting
			if err := waiting.each(f); err != nil {
				return err
			}
		}
	}
}

func (l *link) flush() error {
	last := l.unflushed
	if l.unflushed = nil; last == nil || last.flush == nil {
		return nil
	}
	return last.flush()
}

func (l *link) broken() bool { return l.ctx.Err() != nil }

func (l *link) err(maybeStored bool) error {
	cause := context.Cause(l.ctx)
	if errors.Is(cause, context.Canceled) {
		cause = errors.New("it is no longer the master, or this broker is stopping")
	}
	text := fmt.Sprintf("the broker at %s is out of reach: %v", l.address, cause)
	return &protocol.Error{Code: protocol.Unavailable, Text: text, MaybeStored: maybeStored}
}

func (l *link) failCalls() {
	l.mu.Lock()
	calls := l.calls
	l.calls = nil
	l.mu.Unlock()
	for _, waiting := range calls {
		waiting.done(nil, l.err(l.reached.Load()))
	}
}

// start sends a request, under a tag of the link's, after all that were started before. It does not wait.
func (l *link) start(request protocol.Frame, waiting *call) {
	l.mu.Lock()
	if l.calls == nil {
		l.mu.Unlock()
		waiting.done(nil, l.err(false))
		return
	}
	l.lastTag++
	request.Tag, waiting.tag, l.calls[l.lastTag] = l.lastTag, l.lastTag, waiting
	l.out = request.Append(l.out)
	l.mu.Unlock()
	nudge(l.wake)
}

// forget ends a standing call that the other broker has ended in silence.
func (l *link) forget(standing *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.calls, standing.tag)
}

// ask is start for a caller that waits. If the context ends first the link is broken, so that each is
// not called after ask has returned.
func (l *link) ask(ctx context.Context, request protocol.Frame, each func(*protocol.Frame) error) (ok *protocol.Frame, err error) {
	answered := make(chan struct{})
	l.start(request, &call{each: each, done: func(f *protocol.Frame, failure error) {
		if err = failure; f != nil {
			ok = f.Clone()
		}
		close(answered)
	}})
	defer context.AfterFunc(ctx, func() { l.fail(context.Cause(ctx)) })()
	<-answered
	return ok, err
}

// links holds a link to each shard's master, made when it is first needed.
type links struct {
	cluster *Cluster
	ctx     context.Context

	mu      sync.Mutex
	byShard map[string]*link
}

func errNoMaster(shard string) error {
	return protocol.Unavailable.Errorf("the shard %s has no master; see CLUSTER STATUS", shard)
}

func (ls *links) to(shard string) (*link, error) {
	address := ls.cluster.Brokers()[shard].Master
	if address == "" {
		return nil, errNoMaster(shard)
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byShard[shard]
	if l == nil || l.broken() || l.address != address {
		if ls.byShard == nil {
			ls.byShard = map[string]*link{}
		}
		l = ls.cluster.newLink(ls.ctx, shard, address)
		ls.byShard[shard] = l
	}
	return l, nil
}
