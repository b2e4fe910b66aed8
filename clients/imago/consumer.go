package imago

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Mode says which member of a group gets a message.
type Mode string

// The modes.
const (
	Ordered   Mode = "ordered"   // the one that owns its partition
	Shared    Mode = "shared"    // any, though one key's messages keep their order
	Broadcast Mode = "broadcast" // each, under its own name
)

// IDCache remembers the ids of handled messages. Package idcache has several.
type IDCache interface {
	// Seen reports whether id was recorded. redelivered says that the message may have come before.
	Seen(ctx context.Context, id string, redelivered bool) (bool, error)
	// Record is called once the message's handler has succeeded.
	Record(ctx context.Context, id string) error
}

// ConsumerConfig tunes a Consumer. The zero value joins the group as it is, or makes an ordered one that
// starts after the newest message.
type ConsumerConfig struct {
	// Mode and Filter are fixed when the group is made. If given, they must be the group's.
	Mode   Mode
	Filter Filter
	// From is where a new group starts, as in new(imago.FromFirst()); nil is FromLast.
	From *Position
	// Member is this member's name, which no other may have. Only Broadcast needs one.
	Member string

	// Concurrency is how many handlers may run at once; 0 means 1. Unless the mode is Shared, one
	// partition's messages are still handled one after another.
	Concurrency int
	// RetryInterval is the pause before a failed message is tried again. With 0 it doubles from a
	// second to ten minutes.
	RetryInterval time.Duration
	// IDCache, if set, keeps from a handler the messages whose ids it has. While it fails, they are handled.
	IDCache IDCache
	// Drain ends the consumer once there is nothing left for it.
	Drain bool

	// FetchCount and FetchBytes are the most asked for at a time; 0 means 16,384 and 2 MiB. A larger
	// message still comes. The consumer asks for no more than it has lately handled in a quarter second.
	FetchCount, FetchBytes int
	// BufferBytes stops fetching while so much waits to be handled; 0 means 8 MiB.
	BufferBytes int
	// Wait is how long each request waits for a message; 0 means 10 seconds.
	Wait time.Duration
	// Lease is how long the broker keeps this member's messages for it once it falls silent; 0 means 30
	// seconds. The consumer renews it, however long a handler takes.
	Lease time.Duration

	// OnNotice, if set, hears what a handler cannot see, one call at a time. Otherwise lost messages and
	// panics are logged, to slog's default logger if the client has none.
	OnNotice func(Notice)
}

// Limits of a ConsumerConfig.
const (
	maxConcurrency = 1 << 14
	maxFetchCount  = 1 << 16
)

func (config *ConsumerConfig) complete() error {
	switch {
	case min(config.Concurrency, config.FetchCount, config.FetchBytes, config.BufferBytes) < 0 || min(config.RetryInterval, config.Wait, config.Lease) < 0:
		return ErrSyntax.Errorf("a consumer's sizes and durations cannot be negative")
	case config.Concurrency > maxConcurrency || config.FetchCount > maxFetchCount || config.FetchBytes > protocol.MaxPayload:
		return ErrTooLarge.Errorf("Concurrency may be up to %d, FetchCount up to %d, and FetchBytes up to 1 GiB", maxConcurrency, maxFetchCount)
	case config.RetryInterval > protocol.MaxDelay || config.Wait > protocol.MaxWait:
		return ErrTooLarge.Errorf("RetryInterval may be up to 366 days, and Wait up to an hour")
	case config.Mode == Broadcast && config.Member == "":
		return errNameless
	}
	config.Concurrency = cmp.Or(config.Concurrency, 1)
	config.FetchCount, config.FetchBytes = cmp.Or(config.FetchCount, 1<<14), cmp.Or(config.FetchBytes, 2<<20)
	config.BufferBytes = cmp.Or(config.BufferBytes, 8<<20)
	config.Wait, config.Lease = cmp.Or(config.Wait, longPoll), cmp.Or(config.Lease, 30*time.Second)
	config.From = new(*cmp.Or(config.From, new(FromLast())))
	return config.Filter.check()
}

var errNameless = ErrSyntax.Errorf("each member of a broadcast group needs a name, to say whose cursor to use")

// Consumer is a member of a group. Call one of Run, RunBatches and Next, from one goroutine.
//
// A feed for each shard pulls from its master, over a seat that lasts as long as its connection. What
// they fetch waits in an inbox, as parcels, and answers go back through the seat that brought the message.
type Consumer struct {
	client       *Client
	topic, group string
	config       ConsumerConfig
	member       string
	firstTopic   protocol.TopicID

	ctx     context.Context // of the connections and the handlers
	abort   context.CancelCauseFunc
	pulling context.Context // ends first, with the reason why no more messages are started
	stop    context.CancelCauseFunc
	joined  chan struct{} // closed when a master has let it in
	join    func()
	stopped chan struct{}
	working turn // held while handlers may run

	// pulse moves whenever one who works through a parcel should look up from it.
	pulse atomic.Uint64
	inbox inbox
	walk  walk // of Next

	noticing sync.Mutex

	mu      sync.Mutex
	feeds   map[string]*feed // by shard
	topicID protocol.TopicID // as of the last reply
	lost    error            // why an answer went astray, since the last Flush
}

// NewConsumer joins a group, and creates it and the topic if need be. A new group's start is fixed by the
// time that it returns, and the context covers only that.
//
// From then on the consumer reconnects for as long as it takes. If the topic is deleted or the broker's
// data is wiped, it goes on from the first message of the new topic.
func (c *Client) NewConsumer(ctx context.Context, topic, group string, config ConsumerConfig) (*Consumer, error) {
	member := cmp.Or(config.Member, strings.ToLower(rand.Text()[:12]))
	if err := cmp.Or(config.complete(), protocol.CheckName("group", group), protocol.CheckName("member", member)); err != nil {
		return nil, err
	}
	r, err := c.currentRoute(ctx, topic, !config.Drain)
	if err != nil {
		return nil, err
	}
	k := &Consumer{
		client: c, topic: topic, group: group, config: config, member: member, firstTopic: r.ID, topicID: r.ID,
		joined: make(chan struct{}), stopped: make(chan struct{}), working: newTurn(), feeds: map[string]*feed{},
	}
	k.join = sync.OnceFunc(func() { close(k.joined) })
	k.inbox.init(&k.config)
	k.ctx, k.abort = context.WithCancelCause(c.ctx)
	k.pulling, k.stop = context.WithCancelCause(k.ctx)
	if r.created {
		k.notify(Notice{Kind: TopicCreated})
	}
	if !c.spawn(func() { k.supervise(r) }) {
		return nil, ErrClosed
	}
	select {
	case <-k.joined:
		return k, nil
	case <-k.pulling.Done():
		err = context.Cause(k.pulling)
	case <-ctx.Done():
		err = ctx.Err()
	}
	k.abort(ErrClosed)
	<-k.stopped
	return nil, err
}

// Member is the consumer's name in its group.
func (k *Consumer) Member() string { return k.member }

// halt starts no more messages.
func (k *Consumer) halt(cause error) {
	k.stop(cause)
	k.pulse.Add(1)
}

// Flush waits until the broker has stored every answer given before it. It fails if any since the last
// Flush went astray, as when a connection broke; those messages come again.
func (k *Consumer) Flush(ctx context.Context) error {
	for _, s := range k.seats() {
		if err := s.settle(ctx); err != nil {
			return err
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	err := k.lost
	k.lost = nil
	return err
}

func (k *Consumer) noteLost(cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lost = cmp.Or(k.lost, cause)
}

func (k *Consumer) seats() (list []*seat) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range k.feeds {
		if f.seat != nil {
			list = append(list, f.seat)
		}
	}
	return list
}

// Close lets running handlers finish, stores the answers given, and leaves the group, which gives the
// other messages to other members at no cost to their attempts. If the context ends first, so does that
// of the handlers. A handler must not call it.
func (k *Consumer) Close(ctx context.Context) error {
	k.halt(ErrClosed)
	defer func() {
		k.abort(ErrClosed)
		<-k.stopped
	}()
	if err := k.working.take(ctx); err != nil {
		return err
	}
	defer k.working.give()
	// Only the last answers are the caller's concern; earlier losses were made good by redelivery.
	var failure error
	for _, s := range k.seats() {
		failure = errors.Join(failure, s.leave(ctx))
	}
	return failure
}
