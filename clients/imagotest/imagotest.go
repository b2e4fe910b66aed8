// Package imagotest runs a real imago broker inside a test: on a free loopback port, with its data in
// a temporary folder, and stopped when the test ends.
//
// It imports the whole broker, so import it from tests only.
package imagotest

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
)

// Broker is a broker that belongs to a test.
type Broker struct {
	// Addr is where clients connect. It stays the same across a restart.
	Addr string
	// Config is what the next Restart or RELOAD uses. Change it through Edit.
	Config conf.Config
	// Node is the running broker, or nil while it is stopped.
	Node *node.Node

	t       testing.TB
	options node.Options
	editing sync.Mutex
}

// Option changes how a broker starts.
type Option func(*conf.Config, *node.Options)

// WithConfig edits the configuration, which starts as the default.
func WithConfig(edit func(*conf.Config)) Option {
	return func(c *conf.Config, _ *node.Options) { edit(c) }
}

// Start starts a broker, or fails the test. The broker's warnings go to the test's log.
func Start(t testing.TB, options ...Option) *Broker {
	t.Helper()
	b := &Broker{t: t, Config: conf.Default()}
	b.Config.Listen, b.Config.HTTP, b.Config.Data = "127.0.0.1:0", conf.Off, t.TempDir()
	b.options.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	b.options.Reload = func() (conf.Config, error) {
		b.editing.Lock()
		defer b.editing.Unlock()
		return b.Config, b.Config.Check()
	}
	for _, option := range options {
		option(&b.Config, &b.options)
	}
	t.Cleanup(b.Stop)
	b.Restart()
	return b
}

// Edit changes Config, as editing its file would.
func (b *Broker) Edit(edit func(*conf.Config)) {
	b.editing.Lock()
	defer b.editing.Unlock()
	edit(&b.Config)
}

// Stop drains and stops the broker, if it is running.
func (b *Broker) Stop() {
	b.t.Helper()
	if b.Node == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	err := b.Node.Shutdown(ctx)
	if b.Node = nil; err != nil {
		b.t.Errorf("stopping imago: %v", err)
	}
}

// Restart stops the broker, and starts it again on the same address and data.
func (b *Broker) Restart(options ...Option) {
	b.t.Helper()
	b.Stop()
	if b.Addr != "" {
		b.Config.Listen = b.Addr
	}
	for _, option := range options {
		option(&b.Config, &b.options)
	}
	var err error
	if b.Node, err = node.Start(b.t.Context(), b.Config, b.options); err != nil {
		b.t.Fatalf("starting imago: %v", err)
	}
	b.Addr = b.Node.ListenAddr()
}
