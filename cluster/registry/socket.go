package registry

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// dialer remembers the library's socket, on which it may otherwise wait long after being closed.
type dialer struct {
	ctx context.Context
	// patience is how long a server may take to accept a connection, and again to answer on it. The library
	// would wait on a frozen server until the session had expired on the others.
	patience time.Duration

	mu   sync.Mutex
	conn *socket
}

func (d *dialer) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conn != nil {
		d.conn.Close() // the library leaves it open after an expiry
	}
	ctx, cancel := context.WithCancel(d.ctx)
	defer cancel()
	resolved := func(string, string, syscall.RawConn) error {
		time.AfterFunc(d.patience, cancel)
		return nil
	}
	// A second is too short for a name server that has to be asked twice.
	conn, err := (&net.Dialer{Timeout: 3 * timeout, Control: resolved}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	d.conn = &socket{Conn: conn, renewed: make(chan struct{}, 1), unanswered: time.AfterFunc(d.patience, func() { conn.Close() })}
	return d.conn, nil
}

func (d *dialer) hangUp() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conn != nil {
		d.conn.Close()
	}
}

// socket is a connection to ZooKeeper. After a reconnect the library renews its watches from the last
// position that it has read, while it may already be reading later ones, and with no lock between the
// two. So replies are held back until the renewal has been written.
type socket struct {
	net.Conn
	renewed    chan struct{}
	held       atomic.Int64 // the longest time for which the next read waits
	unanswered *time.Timer  // closes it
}

// answered is called between the handshake and the first reply.
func (d *dialer) answered(reconnected bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conn.unanswered.Stop()
	// A new session has nothing to renew, unless the library is so slow to look that a watch is set first.
	hold := 50 * time.Millisecond
	if reconnected {
		hold = 250 * time.Millisecond
	}
	d.conn.held.Store(int64(hold))
}

func (s *socket) Read(p []byte) (int, error) {
	if hold := time.Duration(s.held.Swap(0)); hold > 0 {
		select {
		case <-s.renewed:
		case <-time.After(hold): // there were no watches, or a login must come first
		}
	}
	return s.Conn.Read(p)
}

func (s *socket) Write(packet []byte) (int, error) {
	const opcodeAt, setWatches = 8, 101
	if len(packet) >= opcodeAt+4 && binary.BigEndian.Uint32(packet[opcodeAt:]) == setWatches {
		nudge(s.renewed)
	}
	return s.Conn.Write(packet)
}
