package zktest

import (
	"net"
	"sync"
	"testing"
	"time"
)

// Proxy carries TCP connections to one address, that of ZooKeeper or of a broker, and breaks them on
// demand. It always accepts, so a broken link never looks like a refused connection.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	state   linkState
	conns   map[net.Conn]struct{}
}

type linkState struct{ cut, holdRequests, holdReplies, slow bool }

// NewProxy starts a proxy that ends with the test.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(p.accept)
	tb.Cleanup(func() {
		listener.Close()
		p.Cut()
		p.running.Wait()
	})
	return p
}

// Addr returns the address to dial in place of the target.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection, drops what was held back, and closes new connections as they come.
func (p *Proxy) Cut() { p.set(linkState{cut: true}) }

// Stall holds back all bytes, and the news that either end has closed.
func (p *Proxy) Stall() { p.set(linkState{holdRequests: true, holdReplies: true}) }

// StallReplies holds back only what the target sends, so that a request's outcome is unknown.
func (p *Proxy) StallReplies() { p.set(linkState{holdReplies: true}) }

// Throttle lets through less than a megabyte a second.
func (p *Proxy) Throttle() { p.set(linkState{slow: true}) }

// Heal lets everything through again, beginning with what was held back.
func (p *Proxy) Heal() { p.set(linkState{}) }

func (p *Proxy) set(state linkState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state = state; state.cut {
		for conn := range p.conns {
			conn.Close()
		}
		clear(p.conns)
	}
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.carry(client) })
	}
}

func (p *Proxy) carry(client net.Conn) {
	defer p.drop(client)
	if !p.adopt(client) {
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer p.drop(server)
	if p.adopt(server) {
		p.running.Go(func() { p.pump(client, server, &p.state.holdReplies) })
		p.pump(server, client, &p.state.holdRequests)
	}
}

func (p *Proxy) pump(dst, src net.Conn, held *bool) {
	defer p.drop(dst)
	buf := make([]byte, 32<<10)
	for {
		n, readErr := src.Read(buf)
		p.mu.Lock()
		for *held {
			p.changed.Wait()
		}
		slow := p.state.slow
		p.mu.Unlock()
		if slow {
			time.Sleep(time.Duration(n) * time.Microsecond)
		}
		if _, err := dst.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

func (p *Proxy) adopt(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = struct{}{}
	return !p.state.cut
}

func (p *Proxy) drop(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
	conn.Close()
}
