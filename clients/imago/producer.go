package imago

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/imagomq/imago/protocol"
)

// The codecs that a producer can compress its batches with.
const (
	S2   = protocol.S2   // fast
	Zstd = protocol.Zstd // small
)

const (
	batchBytes         = 256 << 10
	defaultBufferBytes = 32 << 20
)

// ProducerConfig tunes a Producer. The zero value is right for most.
type ProducerConfig struct {
	// Partitioner, if set, chooses each message's partition among those numbered from 0 to
	// partitions-1, or returns AnyPartition. It runs under the producer's lock. See ToPartition.
	Partitioner func(m Message, partitions int) int
	// OnePartition keeps all messages with no key or id in one partition, and so in order.
	OnePartition bool
	// Compression is S2, Zstd or by default none.
	Compression protocol.Codec
	// BufferBytes bounds the messages held until they are stored; 0 means 32 MiB. Once it is
	// reached, Send and Publish wait. The message that reaches it may be of any size.
	BufferBytes int
	// DeliveryTimeout is how long a message is tried for; 0 means the client's timeout.
	DeliveryTimeout time.Duration
	// OnCreate, if set, is called when the producer has created its topic, which may be a typo.
	OnCreate func(topic string)
}

// AnyPartition is what a Partitioner returns for a message that is to be placed as usual.
const AnyPartition = -1

// ToPartition is a Partitioner that puts every message in one partition.
func ToPartition(partition int) func(Message, int) int {
	return func(Message, int) int { return partition }
}

// Producer publishes to one topic. It batches by itself, retries, and stores each message once and
// in its partition's order. It is safe for concurrent use, and goroutines that share one share its
// batches.
//
// Messages gather in batches, batches queue in a lane for each partition, and a link for each broker
// sends its lanes' batches. A steward retries, moves and expires what fails.
type Producer struct {
	client *Client
	topic  string
	config ProducerConfig
	id     uint64

	ctx     context.Context
	cancel  context.CancelFunc
	linked  sync.WaitGroup // the links' goroutines
	stopped chan struct{}

	wakeSteward, wakeRouter, wakeCallbacks bell

	mu sync.Mutex
	placement
	lanes   []*lane // see Producer.lane
	links   map[string]*link
	serial  uint64 // of the last message sealed
	closed  bool
	resting bool // the steward waits for its bell

	pending  batchList // every batch whose outcome is not yet reported, oldest first
	batches  uint64    // how many there have been
	buffered int
	unsealed int      // of those bytes, in open batches
	called   []*batch // finished, and waiting for their callbacks
	failure  error    // the first since the last Flush
	progress signal   // raised when a batch leaves pending or keys are placed
}

// NewProducer opens a topic for publishing, and creates it if the broker allows that. The context
// covers only the opening.
func (c *Client) NewProducer(ctx context.Context, topic string, config ProducerConfig) (*Producer, error) {
	if config.BufferBytes < 0 || config.DeliveryTimeout < 0 || config.Compression > Zstd {
		return nil, ErrSyntax.Errorf("BufferBytes and DeliveryTimeout cannot be negative, and Compression is S2, Zstd or none")
	}
	config.BufferBytes = cmp.Or(config.BufferBytes, defaultBufferBytes)
	config.DeliveryTimeout = cmp.Or(config.DeliveryTimeout, c.timeout)
	r, err := c.currentRoute(ctx, topic, true)
	if err != nil {
		return nil, err
	}
	p := &Producer{
		client: c, topic: topic, config: config, id: 1 + rand.Uint64N(protocol.FirstMover-1),
		wakeSteward: newBell(), wakeRouter: newBell(), wakeCallbacks: newBell(),
		stopped: make(chan struct{}), links: make(map[string]*link), resting: true,
	}
	p.ctx, p.cancel = context.WithCancel(c.ctx)
	p.turn, p.shunned = rand.N(len(r.Shards)), make(map[string]time.Time)
	p.adopt(r)
	p.noteCreated(r)
	if !c.spawn(p.run) {
		return nil, ErrClosed
	}
	return p, nil
}

// Publish stores a message and waits until it is on disk. If it fails, [MaybeStored] says whether
// the message may be stored all the same, as it may when the context ends.
func (p *Producer) Publish(ctx context.Context, m Message) (Receipt, error) {
	if err := ctx.Err(); err != nil {
		return Receipt{}, err
	}
	p.mu.Lock()
	b, err := p.accept(ctx, &m)
	if err != nil {
		p.mu.Unlock()
		return Receipt{}, err
	}
	index := b.builder.Count() - 1
	if b.done == nil {
		b.done = make(chan struct{})
	}
	b.waiters++
	p.dispatchAndUnlock(b)

	select {
	case <-b.done:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.leave(b)
	if b.state < finished {
		return Receipt{}, &PublishError{Topic: p.topic, Partition: b.lane.partition, MaybeStored: true, Err: ctx.Err()}
	}
	return b.outcome(index, m.Due)
}

// Send copies a message into a batch and returns, waiting only while the buffer is full. If it
// returns an error, the message is not sent. Otherwise Flush tells whether it was stored.
//
// The callback, unless nil, gets the outcome. Callbacks run one at a time, in each partition's
// order, and must not call the producer.
func (p *Producer) Send(ctx context.Context, m Message, callback func(Receipt, error)) error {
	p.mu.Lock()
	b, err := p.accept(ctx, &m)
	if err != nil {
		p.mu.Unlock()
		return err
	}
	b.flushed = true
	if callback != nil {
		b.addCallback(callback, m.Due)
	}
	p.dispatchAndUnlock(b)
	return nil
}

// SendAll is Send for several messages, with no callbacks, and takes the producer's lock once for a
// batch instead of once for a message. It returns how many it took before any error.
func (p *Producer) SendAll(ctx context.Context, messages []Message) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range messages {
		b, err := p.accept(ctx, &messages[i])
		if err != nil {
			return i, err
		}
		if b.flushed = true; b.builder.Count() == 1 {
			p.dispatchAndUnlock(b)
			p.mu.Lock()
		}
	}
	return len(messages), nil
}

// Flush waits until every message sent before it is stored or has failed, and its callback has run.
// It returns the first failure of a Send since the last Flush.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for last := p.batches; p.pending.first != nil && p.pending.first.number <= last; {
		if err := p.await(ctx); err != nil {
			return err
		}
	}
	err := p.failure
	p.failure = nil
	return err
}

// Close takes no more messages, flushes and stops. If the context ends first, the messages that are
// left fail with ErrClosed.
func (p *Producer) Close(ctx context.Context) error {
	p.mu.Lock()
	p.closed = true
	p.progress.raise()
	p.mu.Unlock()
	err := p.Flush(ctx)
	p.cancel()
	<-p.stopped
	return err
}

// accept checks a message, waits for room and adds it to a batch.
func (p *Producer) accept(ctx context.Context, m *Message) (*batch, error) {
	if err := m.Check(p.client.MaxPayload()); err != nil {
		return nil, err
	}
	for !p.closed && (p.buffered >= p.config.BufferBytes || p.respreading && len(m.Placement()) > 0) {
		if err := p.await(ctx); err != nil {
			return nil, err
		}
	}
	if p.closed {
		return nil, ErrClosed
	}
	l, by, err := p.place(m)
	if err != nil {
		return nil, err
	}
	return p.add(l, m, by), nil
}

// await releases the lock until there is progress.
func (p *Producer) await(ctx context.Context) error {
	progress := p.progress.next()
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-progress:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// run owns the producer's goroutines. Once they have ended, it fails whatever is left.
func (p *Producer) run() {
	defer close(p.stopped)
	var running sync.WaitGroup
	running.Go(p.followRoutes)
	running.Go(func() {
		for p.ctx.Err() == nil {
			select {
			case <-p.wakeCallbacks:
				p.runCallbacks()
			case <-p.ctx.Done():
			}
		}
	})
	p.steward()
	running.Wait()

	p.mu.Lock()
	p.closed = true
	p.progress.raise()
	p.mu.Unlock()
	p.linked.Wait()

	p.mu.Lock()
	p.failUnsent(ErrClosed)
	p.mu.Unlock()
	p.runCallbacks()
}

func (p *Producer) noteCreated(r *route) {
	if !r.created {
		return
	}
	p.client.log.Info("created topic", "topic", p.topic)
	if p.config.OnCreate != nil {
		p.config.OnCreate(p.topic)
	}
}
