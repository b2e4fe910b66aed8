package imago

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	defaultPort    = "4272"
	defaultTimeout = 30 * time.Second

	// callsPerConn leaves the broker room for requests that it has answered but still counts.
	callsPerConn = protocol.MaxTagged / 2
	// nextBrokerAfter is how long one broker may keep silent before another is asked as well.
	nextBrokerAfter = 200 * time.Millisecond
)

// Client is a handle on a broker or a cluster. It is safe for concurrent use.
type Client struct {
	seeds          []string
	tls            *tls.Config
	user, password string
	log            *slog.Logger
	dialer         func(ctx context.Context, network, addr string) (net.Conn, error)
	timeout        time.Duration

	ctx     context.Context // ends with ErrClosed
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	maxPayload   atomic.Int64  // from the latest greeting
	routeChanges atomic.Uint64 // counts pushed INFO lines

	mu      sync.Mutex
	brokers []string // the seeds and those learnt from routes, the last to answer first
	pools   map[string]*pool
	routes  map[string]*routeSlot
}

// Option configures a Client.
type Option func(*Client)

// WithTLS connects over TLS. A nil config trusts the system's authorities.
func WithTLS(config *tls.Config) Option {
	if config == nil {
		config = new(tls.Config)
	}
	return func(c *Client) { c.tls = config }
}

// WithUser logs in on every connection.
func WithUser(user, password string) Option {
	return func(c *Client) { c.user, c.password = user, password }
}

// WithLogger logs retries and created topics. By default nothing is logged.
func WithLogger(log *slog.Logger) Option { return func(c *Client) { c.log = log } }

// WithDialer opens connections with dial, such as a [net.Dialer]'s DialContext.
func WithDialer(dial func(ctx context.Context, network, addr string) (net.Conn, error)) Option {
	return func(c *Client) { c.dialer = dial }
}

// WithTimeout sets how long a publish, a read or a look-up is retried before it fails with
// ErrTimeout. The default is 30 seconds.
func WithTimeout(d time.Duration) Option { return func(c *Client) { c.timeout = d } }

// Dial connects to the first of the servers that answers. They are given as "host:port,host:port";
// the port defaults to 4272. The context covers only the dialling.
func Dial(ctx context.Context, servers string, options ...Option) (*Client, error) {
	c := &Client{
		log:     slog.New(slog.DiscardHandler),
		dialer:  new(net.Dialer).DialContext,
		timeout: defaultTimeout,
		pools:   make(map[string]*pool),
		routes:  make(map[string]*routeSlot),
	}
	for _, option := range options {
		option(c)
	}
	if c.timeout <= 0 {
		return nil, fmt.Errorf("the timeout must be above zero, not %v", c.timeout)
	}
	var err error
	if c.seeds, err = parseServers(servers); err != nil {
		return nil, err
	}
	c.brokers = slices.Clone(c.seeds)
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	if _, err := askAny(ctx, c, c.connTo); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func parseServers(servers string) ([]string, error) {
	var addrs []string
	for addr := range strings.SplitSeq(servers, ",") {
		if addr = strings.TrimSpace(addr); addr == "" {
			continue
		}
		if strings.Contains(addr, "/") {
			return nil, ErrSyntax.Errorf("the server %s must be host:port, with no scheme or path", protocol.Excerpt(addr))
		}
		if _, _, err := net.SplitHostPort(addr); err != nil {
			addr = net.JoinHostPort(strings.Trim(addr, "[]"), defaultPort)
		}
		addrs = append(addrs, addr)
	}
	if len(addrs) == 0 {
		return nil, ErrSyntax.Errorf("no server is given; name one as host:port")
	}
	return addrs, nil
}

// Close ends all connections, producers and readers, and waits for their goroutines. Messages not
// yet stored fail with ErrClosed, so close producers first.
func (c *Client) Close() {
	c.mu.Lock()
	c.cancel(ErrClosed)
	c.mu.Unlock()
	c.running.Wait()
}

// MaxPayload is the size of the largest payload that the broker takes.
func (c *Client) MaxPayload() int { return int(c.maxPayload.Load()) }

// spawn runs work, which must end once c.ctx does, on a goroutine that Close waits for. It returns
// false if the client is closed.
func (c *Client) spawn(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.running.Go(work)
	return true
}
