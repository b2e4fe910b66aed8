// Package nats lets stock NATS clients use a broker: core NATS, and JetStream's streams and pull
// consumers. A stream is partition 0 of a topic, and a consumer is a shared group.
//
// A message flows from a client through an outbox, which matches it against the router's
// subscriptions and gathers one write for each receiver. If a stream claims its subject it also goes
// to the engine's Publisher, and the ack flows back through an outbox. Another broker is a client
// with a grammar of its own.
//
// It imports protocol and the engine, and knows no transport or registry.
package nats

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// Limits. Sizes are in bytes.
const (
	MaxSubject       = 4096    // also of a reply subject, queue name or subscription id
	MaxTokens        = 256     // of a subscription's or a stream's subject
	MaxSubscriptions = 1 << 16 // of one connection
	MaxUnsent        = 64 << 20
	MaxConfig        = 16 << 10 // a request to the JetStream API
	MaxWaiting       = 1 << 16  // the highest max_waiting of a consumer

	// maxSubscribed bounds the memory of one connection's subscriptions.
	maxSubscribed = 64 << 20
	// Publishers are slowed by stallTime a read while a receiver has this much unsent.
	congested = MaxUnsent / 8
	stallTime = 5 * time.Millisecond
	// patience bounds a request's wait for another broker.
	patience = 2 * time.Second

	upkeepInterval = time.Second
)

// version is the NATS release whose clients' choice of features suits this package.
const version = "2.10.0"

// Greet adds to a greeting what NATS clients look for.
func Greet(info *protocol.Info) {
	info.Version, info.Proto, info.Headers, info.JetStream = version, 1, true, true
}

// Server is a protocol.Handler that serves a broker's own protocol, or NATS to a connection that
// opens with CONNECT.
type Server struct {
	broker *engine.Broker
	router router

	catalogMu sync.Mutex // one rebuild at a time
	catalog   atomic.Pointer[catalog]
	claimMu   sync.Mutex // one change of a stream's subjects at a time

	defineMu    sync.Mutex // one creation or update of a consumer at a time
	consumersMu sync.Mutex
	consumers   map[string]*consumer

	lossWarning rate.Sometimes
	stop        context.CancelFunc
	running     sync.WaitGroup
}

// New starts a server.
func New(broker *engine.Broker) *Server {
	s := &Server{broker: broker, consumers: map[string]*consumer{}, lossWarning: rate.Sometimes{Interval: time.Second}}
	s.router.wanted, s.router.links = map[interest]int{}, map[string]*link{}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.runUpkeep(ctx) })
	return s
}

// Close stops the server once its connections have closed. Consumers stop with the broker.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
}

func (s *Server) runUpkeep(ctx context.Context) {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for resumed := (*engine.Term)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		s.applyPurges(ctx)
		if term, err := s.broker.Term(); err == nil && term != resumed && s.resumeConsumers(ctx, term) == nil {
			resumed = term
		}
	}
}

// applyPurges does to this broker's logs what their master has done to its own.
func (s *Server) applyPurges(ctx context.Context) {
	for _, t := range s.broker.Topics() {
		floor := purgedOf(t.Definition())
		if floor == 0 {
			continue
		}
		if p, err := t.Partition(0); err == nil && p.IsLocal() {
			if err := p.Trim(ctx, floor); err != nil && ctx.Err() == nil && t.Err() == nil {
				s.broker.Logger().Error("a purge could not be applied", "topic", t.Name, "error", err)
			}
		}
	}
}

// Open implements protocol.Handler.
func (s *Server) Open(conn protocol.Conn) protocol.Session {
	native := s.broker.NewSession(conn)
	return &switchboard{Session: native, native: native, server: s}
}

// switchboard passes requests to the engine's session, or after CONNECT to a client.
type switchboard struct {
	protocol.Session
	native *engine.Session
	server *Server
	spoken bool
}

// Try implements protocol.Session.
func (b *switchboard) Try(f *protocol.Frame) bool {
	// Another broker proves itself first, in imago's own protocol.
	if f.Verb == protocol.Connect && f.Err == nil && (!b.spoken || b.native.Trusted()) {
		b.Session = newClient(b.server, b.native)
	}
	b.spoken = true
	return b.Session.Try(f)
}
