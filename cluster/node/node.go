// Package node assembles one running broker from a configuration: the engine, its listeners and, if
// there is one, its place in a cluster. `imago serve` and in-process tests both start here.
//
// It may import any package of the broker.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"

	"github.com/imagomq/imago/cluster"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/nats"
	"github.com/imagomq/imago/protocol"
	"github.com/imagomq/imago/protocol/server"
)

// Options are what a node needs besides its configuration.
type Options struct {
	Version string
	Logger  *slog.Logger
	// Reload, if set, reads the configuration again.
	Reload func() (conf.Config, error)
	// FS, if set, takes the place of the data folder, so that a test can inject faults.
	FS disk.FS
}

// Node is a running broker.
type Node struct {
	options  Options
	logger   *slog.Logger
	listener net.Listener
	broker   *engine.Broker
	cluster  *cluster.Cluster // nil for a standalone broker
	nats     *nats.Server
	server   *server.Server
	tls      *certificates // nil without TLS
	web      *web

	reloadMu sync.Mutex
	config   conf.Config // as it is in effect

	stops []func(context.Context) error // run last to first
}

// Start returns once the node takes requests.
func Start(ctx context.Context, config conf.Config, options Options) (*Node, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	options.Version = cmp.Or(options.Version, "devel")
	n := &Node{options: options, config: config, logger: cmp.Or(options.Logger, slog.New(slog.DiscardHandler))}
	n.web = newWeb(n)
	n.reloadMu.Lock() // clients are served before the last step, and a RELOAD must wait for it
	for _, step := range []func(context.Context) error{n.loadTLS, n.listen, n.openBroker, n.createTopics, n.openNATS, n.startMember, n.serve, n.settleMember, n.linkNATS, n.web.start} {
		if err := step(ctx); err != nil {
			n.reloadMu.Unlock()
			return nil, errors.Join(err, n.Shutdown(context.WithoutCancel(ctx)))
		}
	}
	n.reloadMu.Unlock()
	return n, nil
}

// Shutdown answers the requests that have been read, syncs, and stops. If ctx ends first, it cuts the
// connections that are left.
func (n *Node) Shutdown(ctx context.Context) (err error) {
	for len(n.stops) > 0 {
		stop := n.stops[len(n.stops)-1]
		n.stops = n.stops[:len(n.stops)-1]
		err = errors.Join(err, stop(ctx))
	}
	return err
}

func (n *Node) onShutdown(stop func(context.Context) error) { n.stops = append(n.stops, stop) }

// ListenAddr is the address on which clients are served.
func (n *Node) ListenAddr() string { return n.listener.Addr().String() }

// Broker is the node's engine.
func (n *Node) Broker() *engine.Broker { return n.broker }

func (n *Node) listen(ctx context.Context) (err error) {
	if n.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", n.config.Listen); err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	n.onShutdown(func(context.Context) error {
		if n.server == nil {
			return n.listener.Close()
		}
		return nil
	})
	return nil
}

func (n *Node) openBroker(ctx context.Context) (err error) {
	fsys := n.options.FS
	if fsys == nil {
		if info, err := os.Stat(n.config.Data); err == nil && !info.IsDir() {
			return fmt.Errorf("the data folder %s is a file; name a folder with --data", n.config.Data)
		}
		if fsys, err = disk.OpenOS(n.config.Data); err != nil {
			return fmt.Errorf("the data folder: %w", err)
		}
	}
	options := engine.Options{Version: n.options.Version, Logger: n.logger, Store: storeOptions(n.config), Greet: n.greet}
	if n.options.Reload != nil {
		options.Reload = n.Reload
	}
	n.web.instrument(&options)
	if n.config.Cluster != nil {
		err = n.openMember(ctx, fsys, options)
	} else if err = cluster.CheckStandalone(fsys); err == nil {
		err = n.openEngine(fsys, options)
	}
	if err != nil {
		return fmt.Errorf("cannot serve the data folder %s: %w", n.config.Data, err)
	}
	return nil
}

func (n *Node) openEngine(fsys disk.FS, options engine.Options) (err error) {
	if n.broker, err = engine.Open(fsys, options, engineSettings(n.config)); err == nil {
		n.onShutdown(func(context.Context) error { return n.broker.Close() })
	}
	return err
}

func (n *Node) greet(info *protocol.Info) {
	info.TLSRequired = n.tls != nil
	nats.Greet(info)
}

func (n *Node) createTopics(ctx context.Context) error {
	if n.cluster != nil {
		return nil // see startMember
	}
	if err := n.checkTopics(n.config); err != nil {
		return err
	}
	_, err := n.applyTopics(ctx, n.config)
	return err
}

func (n *Node) serve(context.Context) (err error) {
	options := server.Options{Limits: serverLimits(n.config), Logger: n.logger, TLS: n.tls.serverConfig(), TLSGreeting: n.broker.Greeting, Turns: n.broker.Store()}
	if n.server, err = server.New(n.listener, n.nats, options); err != nil {
		return err
	}
	n.onShutdown(n.server.Shutdown)
	n.onShutdown(func(ctx context.Context) error {
		if term, err := n.broker.Term(); err == nil {
			term.AwaitAcks(ctx)
		}
		return nil
	})
	return nil
}
