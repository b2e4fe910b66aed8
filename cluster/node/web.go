package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/conf"
)

// Limits of the HTTP listener.
const (
	maxWebConnections = 256
	maxWebHeader      = 16 << 10
	webHeaderTimeout  = 10 * time.Second
	webWriteTimeout   = 30 * time.Second
	webIdleTimeout    = 2 * time.Minute
)

// web is the node's HTTP side: health, metrics, profiles and the console.
type web struct {
	node        *Node
	address     string
	started     time.Time
	names       []string // see knowsHost
	latency     latency
	connections atomic.Int32
	turns       chan struct{} // see inTurn
	profiling   sync.Mutex
	running     sync.WaitGroup // the listener and each connection
}

func newWeb(n *Node) *web {
	return &web{node: n, address: conf.Off, names: hostNames(n.config), turns: make(chan struct{}, maxWebQueries)}
}

// HTTPAddr is the address of the console and the metrics, or "off".
func (n *Node) HTTPAddr() string { return n.web.address }

// start is called last, once clients are served.
func (w *web) start(ctx context.Context) error {
	n := w.node
	if n.config.HTTP == conf.Off {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", n.config.HTTP)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --http, or give --http off", err)
	}
	w.address, w.started = listener.Addr().String(), time.Now()

	mux := http.NewServeMux()
	for _, r := range w.routes() {
		mux.Handle("GET "+r.pattern, w.guard(r))
	}
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	server := &http.Server{
		Handler: mux, TLSConfig: n.tls.serverConfig(), Protocols: new(http.Protocols), ConnState: w.limitConnections,
		ReadTimeout: webHeaderTimeout, WriteTimeout: webWriteTimeout, IdleTimeout: webIdleTimeout, MaxHeaderBytes: maxWebHeader,
		BaseContext: func(net.Listener) context.Context { return requests },
		ErrorLog:    slog.NewLogLogger(n.logger.Handler(), slog.LevelDebug),
	}
	server.Protocols.SetHTTP1(true) // alone, so that the limit on connections is one on requests too

	w.running.Go(func() {
		serve := server.Serve
		if n.tls != nil {
			serve = func(l net.Listener) error { return server.ServeTLS(l, "", "") }
		}
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.logger.Error("the HTTP listener failed", "error", err)
		}
	})
	// No request changes anything, so none is worth waiting for; but none may outlive the engine.
	n.onShutdown(func(context.Context) error {
		endRequests()
		err := server.Close()
		w.running.Wait()
		return err
	})
	return nil
}

func (w *web) limitConnections(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		w.running.Add(1)
		if w.connections.Add(1) > maxWebConnections {
			_ = conn.Close()
		}
	case http.StateClosed:
		w.connections.Add(-1)
		w.running.Done()
	}
}
