// Package engine is the broker: its topics, and what each verb does.
//
// A publish flows from Session through a Publisher and a partition's intake into its log, and the
// flusher's word that it is stored becomes the reply. A read flows from the log's mapped bytes through
// an Output to the connection. All that only a master knows hangs from a Term, and is rebuilt from the
// logs when one begins.
//
// It imports protocol and its own sub-packages, and knows no transport, configuration or registry.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine/access"
	"github.com/imagomq/imago/engine/dedupe"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/engine/lookup"
	"github.com/imagomq/imago/protocol"
)

// Options are fixed for the life of a broker.
type Options struct {
	Version string
	Store   log.Options
	Logger  *slog.Logger
	// Cluster is nil for a standalone broker.
	Cluster Cluster
	// Greet, if set, adds to the greeting.
	Greet func(*protocol.Info)
	// Reload, if set, answers RELOAD.
	Reload func(context.Context) (protocol.ReloadReport, error)
	// OnPublish, if set, is told how long each group of publishes took to be stored.
	OnPublish func(time.Duration)
}

// Settings may change while a broker runs.
type Settings struct {
	MaxPayload    int
	MaxPartitions int
	// NewTopics are the settings of a topic that is created on first use; nil forbids that.
	NewTopics *protocol.TopicSettings
	// Listed names the topics whose settings the next start takes from the configuration.
	Listed map[string]bool
	Users  access.Users
	// LoginTimeout is how long a connection may go without logging in, if there are users.
	LoginTimeout time.Duration
}

// Broker serves the topics of one data folder.
type Broker struct {
	options  Options
	logger   *slog.Logger
	store    *log.Store
	cluster  Cluster
	settings atomic.Pointer[Settings]
	started  time.Time
	idBudget *dedupe.Budget
	counters counters

	indexes   *lookup.Indexes
	indexPace indexPace

	catalogMu     sync.Mutex // one change to the topics at a time
	topics        sync.Map   // name -> *Topic
	topicsByID    sync.Map   // protocol.TopicID -> *Topic
	partitions    int        // local ones, of all topics; guarded by catalogMu
	topicsChanged log.Signal

	term           atomic.Pointer[Term]           // the latest, which may have ended
	publishRefusal atomic.Pointer[protocol.Error] // see RefusePublishes
	sessions       sync.Map                       // *Session -> struct{}

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open recovers a data folder. A standalone broker is then ready; one in a cluster waits for Lead.
func Open(fsys disk.FS, options Options, settings Settings) (*Broker, error) {
	b := &Broker{
		options:  options,
		logger:   cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		cluster:  options.Cluster,
		started:  time.Now(),
		idBudget: dedupe.NewBudget(dedupe.DefaultBudget),
	}
	b.settings.Store(&settings)
	b.options.Store.Logger, b.options.Store.Replicated = b.logger, b.cluster != nil
	if b.options.Store.Now == nil {
		b.options.Store.Now = time.Now
	}
	if b.cluster == nil {
		b.cluster = standalone{b}
	}

	var err error
	if b.store, err = log.Open(fsys, b.options.Store); err != nil {
		return nil, err
	}
	b.indexes = lookup.New(b.store, indexing.Limits)
	ctx, stop := context.WithCancel(context.Background())
	b.stop = stop
	if err = b.loadTopics(); err == nil && options.Cluster == nil {
		err = b.leadAlone(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.running.Go(func() { b.runUpkeep(ctx) })
	return b, nil
}

// Close stops the broker once its connections have closed.
func (b *Broker) Close() error {
	b.stop()
	b.running.Wait()
	b.Resign(errStopping)
	b.indexes.Close()
	return b.store.Close()
}

var errStopping = protocol.Unavailable.Errorf("the broker is stopping; try again")

// Settings returns the present settings, which the caller must not change.
func (b *Broker) Settings() *Settings { return b.settings.Load() }

// Configure replaces the settings.
func (b *Broker) Configure(settings Settings) { b.settings.Store(&settings) }

// Store is the broker's data folder.
func (b *Broker) Store() *log.Store { return b.store }

// Logger is where the broker logs.
func (b *Broker) Logger() *slog.Logger { return b.logger }

// now is the wall clock by which messages are stamped.
func (b *Broker) now() time.Time { return b.options.Store.Now() }

// refusal gives any error the form of a reply.
func refusal(err error) *protocol.Error {
	switch {
	case errors.Is(err, context.Canceled):
		return errStopping
	case errors.Is(err, context.DeadlineExceeded):
		return protocol.Unavailable.Errorf("the request timed out in the broker; try again")
	case disk.IsFull(err):
		return protocol.AsError(err, protocol.DiskFull)
	default:
		return protocol.AsError(err, protocol.Storage)
	}
}
