package registry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
)

const retryPause = 100 * time.Millisecond

// session is one ZooKeeper session. Left alone, the library would open another after an expiry, with
// no nodes or watches, and would try for ever a server that has lost its data and so turns it away.
// Here a session is closed in both cases, and all is set up anew.
type session struct {
	*zk.Conn
	root  string
	acl   []zk.ACL
	ctx   context.Context // ends with the session
	close func()
	// reconnected is signalled after each connection. Should the library renew its watches too late
	// (see socket), a change made meanwhile would go unreported.
	reconnected chan struct{}
}

func dial(ctx context.Context, o Options) (*session, error) {
	ctx, cancel := context.WithCancel(ctx)
	giveUp := time.AfterFunc(2*o.SessionTimeout, cancel)
	sockets := &dialer{ctx: ctx, patience: o.SessionTimeout / time.Duration(len(o.Servers))}
	connected, again := false, false // touched only by the library's connecting goroutine
	reconnected := make(chan struct{}, 1)
	onEvent := func(e zk.Event) {
		switch {
		case e.Type != zk.EventSession:
		case e.State == zk.StateHasSession:
			sockets.answered(again)
			connected, again = true, true
			giveUp.Stop()
			nudge(reconnected)
		case e.State == zk.StateExpired:
			cancel()
		case e.State == zk.StateDisconnected && connected:
			connected = false
			giveUp.Reset(2 * o.SessionTimeout)
		}
	}
	conn, events, err := zk.Connect(o.Servers, o.SessionTimeout, zk.WithHostProvider(&hosts{}), zk.WithDialer(sockets.dial),
		zk.WithEventCallback(onEvent), zk.WithLogger(logger{o.Logger}), zk.WithLogInfo(false))
	if err != nil {
		cancel()
		return nil, err
	}
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() {
		conn.Close()
		sockets.hangUp()
		for range events { // closed when the library's goroutines have ended
		}
		giveUp.Stop()
		close(closed)
	})
	s := &session{Conn: conn, root: o.Root, acl: zk.WorldACL(zk.PermAll), ctx: ctx, reconnected: reconnected, close: func() { cancel(); <-closed }}
	if o.User != "" {
		s.acl = zk.DigestACL(zk.PermAll, o.User, o.Password)
		if err := conn.AddAuth("digest", []byte(o.User+":"+o.Password)); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (s *session) create(path string, data []byte, flags int32) *zk.CreateRequest {
	return &zk.CreateRequest{Path: s.root + path, Data: data, Acl: s.acl, Flags: flags}
}

// hosts gives the library names as they were configured, so that each dial resolves them anew.
type hosts struct {
	servers     []string
	next, tries int
}

func (h *hosts) Init(servers []string) error { h.servers = servers; return nil }
func (h *hosts) Len() int                    { return len(h.servers) }
func (h *hosts) Connected()                  { h.tries = 0 }

// Next has the library pause once all servers have failed.
func (h *hosts) Next() (server string, pause bool) {
	if pause = h.tries == len(h.servers); pause {
		h.tries = 0
	}
	h.tries++
	h.next = (h.next + 1) % len(h.servers)
	return h.servers[h.next], pause
}

// logger takes the library's lines, of which it writes one for each failed dial.
type logger struct{ *slog.Logger }

func (l logger) Printf(format string, args ...any) {
	l.Debug("ZooKeeper client", "detail", fmt.Sprintf(format, args...))
}

// interrupted reports whether err leaves a request's outcome open.
func interrupted(err error) bool {
	var broken net.Error
	return errors.As(err, &broken) || isAny(err, zk.ErrConnectionClosed, zk.ErrNoServer, zk.ErrClosing, zk.ErrSessionExpired, zk.ErrSessionMoved)
}

// conflicted reports whether a write found another state than it expected.
func conflicted(err error) bool { return isAny(err, zk.ErrNodeExists, zk.ErrBadVersion, zk.ErrNoNode) }

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// pause waits a little before another try, and reports whether ctx still lasts.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryPause/2 + rand.N(retryPause)):
		return true
	}
}
