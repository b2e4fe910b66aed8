package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/imagomq/imago/protocol"
)

// Options say where a cluster's records are.
type Options struct {
	Servers        []string // host:port
	Root           string
	SessionTimeout time.Duration
	// ClusterID is the id that the data folder remembers. If it is "", any cluster will do, and an
	// empty root becomes a new one.
	ClusterID string
	// With a User, the root and all below it are created for that digest identity alone.
	User, Password string
	Logger         *slog.Logger // nil for slog.Default
}

// errOtherCluster marks a root that does not hold the cluster that was expected.
var errOtherCluster = errors.New("the data folder belongs to another cluster")

// Registry is a connection to a cluster's records. It is safe for concurrent use.
type Registry struct {
	options Options
	view    *View
	session atomic.Pointer[session] // nil unless its cluster has been checked and loaded
	claim   atomic.Pointer[claim]
	claimed chan struct{} // tells run of a new claim

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open connects and loads the view. It waits for ZooKeeper until ctx ends.
func Open(ctx context.Context, o Options) (*Registry, error) {
	if len(o.Servers) == 0 || o.SessionTimeout <= 0 {
		return nil, errors.New("cluster.zookeeper needs a server, and cluster.session_timeout must be positive")
	}
	if !path.IsAbs(o.Root) || path.Clean(o.Root) == "/" {
		return nil, fmt.Errorf("cluster.root %s must be a path such as /imago", protocol.Excerpt(o.Root))
	}
	o.Root, o.Logger = path.Clean(o.Root), cmp.Or(o.Logger, slog.Default())
	life, stop := context.WithCancel(context.Background())
	r := &Registry{options: o, view: newView(o.ClusterID), claimed: make(chan struct{}, 1), stop: stop}
	r.running.Go(func() { r.run(life) })
	if err := r.await(ctx, func() bool { return r.view.err == nil }); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close ends the session, and so removes the broker's registration at once.
func (r *Registry) Close() {
	r.stop()
	r.running.Wait()
	r.view.setErr(errClosed)
}

// View returns the registry's one view, which changes in place.
func (r *Registry) View() *View { return r.view }

var (
	errConnecting = protocol.Unavailable.Errorf("ZooKeeper has not answered; check cluster.zookeeper")
	errClosed     = errors.New("the registry is closed")
)

// await waits until done, which runs under the view's lock, or until waiting is of no use.
func (r *Registry) await(ctx context.Context, done func() bool) error {
	for {
		r.view.mu.RLock()
		ok, err, moved := done(), r.view.err, r.view.moved
		r.view.mu.RUnlock()
		if ok {
			return nil
		} else if err != nil && !errors.Is(err, protocol.Unavailable) {
			return err
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return cmp.Or(err, r.explain(ctx.Err()))
		}
	}
}

// explain turns an error of the library into one for the operator.
func (r *Registry) explain(err error) error {
	switch {
	case isAny(err, zk.ErrNoAuth, zk.ErrAuthFailed):
		return protocol.Denied.Errorf("ZooKeeper denies access to %s; give this broker the cluster's ZooKeeper user and password", r.options.Root)
	case interrupted(err), isAny(err, context.Canceled, context.DeadlineExceeded):
		return protocol.Unavailable.Errorf("no answer from ZooKeeper at %s (%v); check that it runs and has a quorum", strings.Join(r.options.Servers, ","), err)
	case errors.Is(err, zk.ErrInvalidPath):
		return fmt.Errorf("ZooKeeper does not allow a character in cluster.root %s", protocol.Excerpt(r.options.Root))
	}
	return err
}

// run holds one session after another.
func (r *Registry) run(ctx context.Context) {
	for {
		s, err := dial(ctx, r.options)
		if err == nil {
			err = r.follow(s)
			r.session.Store(nil)
			s.close()
		}
		if ctx.Err() != nil {
			return
		}
		if err = r.explain(err); r.view.setErr(err) {
			r.options.Logger.Warn("no session with ZooKeeper; trying again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(backOff(err)):
		}
	}
}

func backOff(err error) time.Duration {
	if errors.Is(err, protocol.Unavailable) {
		return retryPause
	}
	return 2 * time.Second
}

// identify checks which cluster the root holds, and founds one if it may.
func (r *Registry) identify(s *session) (id string, err error) {
	// The server may be behind the one that the last session spoke to.
	if _, err := s.Sync("/"); err != nil {
		return "", err
	}
	want := r.view.ClusterID()
	e, stat, err := read[string](s, clusterPath)
	if err == nil && stat == nil && want == "" {
		if err = found(s); err == nil {
			e, stat, err = read[string](s, clusterPath)
		}
	}
	switch {
	case err != nil:
		return "", err
	case stat == nil:
		return "", fmt.Errorf("%w: it is of cluster %s, and %s holds none; correct cluster.root, or see docs/cluster.md if ZooKeeper's data is lost", errOtherCluster, want, s.root)
	case want != "" && e.Value != want:
		return "", fmt.Errorf("%w: it is of cluster %s, and %s holds %s; correct cluster.root, or use an empty folder", errOtherCluster, want, s.root, e.Value)
	}
	return e.Value, nil
}

func found(s *session) error {
	prefix := ""
	for name := range strings.SplitSeq(s.root[1:], "/") {
		prefix += "/" + name
		acl := s.acl
		if prefix != s.root { // other clusters may share it, but none may remove another
			acl = append(zk.WorldACL(zk.PermRead|zk.PermCreate), acl...)
		}
		exists, _, err := s.Exists(prefix)
		if err == nil && !exists {
			_, err = s.Create(prefix, nil, 0, acl)
		}
		// What exists but may not be read is tried by the next step.
		if err != nil && !isAny(err, zk.ErrNodeExists, zk.ErrNoAuth) {
			return err
		} else if !exists && errors.Is(err, zk.ErrNoAuth) && prefix == s.root {
			return err
		}
	}
	ops := []any{s.create(clusterPath, encode(rand.Text()).data, 0)}
	for _, folder := range []string{brokersPath, addressesPath, shardsPath, topicsPath, idsPath, changesPath} {
		ops = append(ops, s.create(folder, nil, 0))
	}
	if _, err := s.Multi(ops...); !errors.Is(err, zk.ErrNodeExists) {
		return err
	}
	if exists, _, err := s.Exists(s.root + clusterPath); err != nil || exists {
		return err
	}
	return fmt.Errorf("%w: %s holds nodes that imago did not write; give cluster.root a path of its own", errFormat, s.root)
}
