package cluster

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// forwarder stores plain clients' messages on other masters. It is an idempotent producer, so it can
// try again across a failover and store nothing twice.
type forwarder struct {
	cluster *Cluster
	links   links

	mu     sync.Mutex
	lanes  map[laneKey]*lane
	serial uint64
	// producer numbers the broker's batches until its first restart.
	producer uint64
}

type laneKey struct {
	partition *engine.Partition
	delayed   bool
}

// lane is the queue for one log. It has a goroutine while it is not empty.
type lane struct {
	laneKey
	queue    []*parcel
	sequence uint64
	busy     bool
}

type parcel struct {
	batch    protocol.Batch
	done     func(protocol.Receipt, error)
	moves    int // how many more shards it may try
	queued   time.Time
	doubtful bool // some try may have stored it

	receipt protocol.Receipt
	err     error
}

// shardTries is how many shards a keyless batch may try.
const shardTries = 3

func (f *forwarder) init(c *Cluster) {
	f.cluster, f.lanes, f.producer = c, map[laneKey]*lane{}, rand.Uint64N(protocol.FirstMover-1)+1
	f.links.cluster, f.links.ctx = c, c.ctx
}

// Forward implements engine.Cluster.
func (c *Cluster) Forward(p *engine.Partition, b protocol.Batch, movable bool, done func(protocol.Receipt, error)) {
	next := &parcel{batch: b, done: done}
	if movable {
		next.moves = shardTries - 1
	}
	c.forwarder.enqueue(p, next)
}

func (f *forwarder) enqueue(p *engine.Partition, next *parcel) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := laneKey{p, next.batch.Has(protocol.Delayed)}
	l := f.lanes[key]
	if l == nil {
		for old, idle := range f.lanes { // a few at a time is enough to keep up with deletions
			if old.partition.Topic.Err() == nil || idle.busy {
				break
			}
			delete(f.lanes, old)
		}
		l = &lane{laneKey: key}
		f.lanes[key] = l
	}
	origin := next.batch.Origin()
	if origin.Serial == 0 { // it keeps its messages' ids on another shard
		origin.Producer, origin.Serial = f.producer, f.serial+1
		f.serial += uint64(next.batch.Count())
	}
	l.sequence++
	origin.Sequence = l.sequence
	next.batch.SetOrigin(origin)
	next.queued, l.queue = time.Now(), append(l.queue, next)
	if !l.busy {
		l.busy = true
		f.cluster.spawn(func() { f.drain(l) })
	}
}

func (f *forwarder) drain(l *lane) {
	for failures := 0; ; {
		f.mu.Lock()
		window := l.queue[:min(len(l.queue), protocol.MaxInFlight)]
		if l.busy = len(window) > 0; !l.busy {
			l.queue = nil
			f.mu.Unlock()
			return
		}
		f.mu.Unlock()

		f.send(l, window)
		settled := 0
		for settled < len(window) && f.settle(l, window[settled], failures) {
			settled++
		}
		f.mu.Lock()
		clear(l.queue[:settled])
		l.queue = l.queue[settled:]
		f.mu.Unlock()
		if settled == len(window) {
			failures = 0
			continue
		}
		pause(f.cluster.ctx, retryAfter(failures))
		failures++
	}
}

// send tries some parcels in order, and waits for their outcomes.
func (f *forwarder) send(l *lane, window []*parcel) {
	p := l.partition
	master, err := f.links.to(p.Shard)
	if err != nil {
		for _, next := range window {
			next.err = err
		}
		return
	}
	ctx, cancel := context.WithTimeout(f.cluster.ctx, f.cluster.patience())
	defer cancel()
	defer context.AfterFunc(ctx, func() { master.fail(ctx.Err()) })()
	var answers sync.WaitGroup
	for i, next := range window {
		origin := next.batch.Origin()
		origin.Chained = i > 0
		next.batch.SetOrigin(origin)
		answers.Add(1)
		request := protocol.Frame{Verb: protocol.BatchPub, Args: [][]byte{[]byte(p.Topic.Name), []byte(strconv.Itoa(p.Number))}, Payload: next.batch}
		master.start(request, &call{done: func(ok *protocol.Frame, err error) {
			defer answers.Done()
			if next.err = err; err == nil {
				next.receipt, next.err = protocol.ParseReceipt(ok)
			} else if protocol.AsError(err, protocol.Unavailable).MaybeStored {
				next.doubtful = true
			}
		}})
	}
	answers.Wait()
}

// settle reports whether a parcel has left its lane: stored, sent to another shard, or given up.
func (f *forwarder) settle(l *lane, next *parcel, failures int) bool {
	c := f.cluster
	if next.err == nil {
		next.done(next.receipt, nil)
		return true
	}
	failure := *protocol.AsError(next.err, protocol.Unavailable)
	exhausted := time.Since(next.queued) > c.patience() || c.ctx.Err() != nil
	if failure.Code == protocol.Sequence && !exhausted {
		return false // it only followed one that failed
	}
	// One that may be stored waits for its shard, which alone can tell.
	if next.moves > 0 && failure.Code.Retriable() && c.ctx.Err() == nil && (exhausted || !next.doubtful && failures > 2) {
		if other := otherShard(l.partition); other != nil {
			next.moves--
			f.enqueue(other, next)
			return true
		}
	}
	if !exhausted && c.mayPass(next.err, l.partition.Topic.Name) {
		return false
	}
	if failure.Code == protocol.NotMaster || failure.Code == protocol.Sequence {
		failure = *protocol.AsError(errNoMaster(l.partition.Shard), protocol.Unavailable)
	}
	failure.MaybeStored = next.doubtful
	next.done(protocol.Receipt{}, &failure)
	return true
}

func otherShard(from *engine.Partition) *engine.Partition {
	for range from.Topic.Definition().Shards {
		if p, err := from.Topic.NextPartition(); err == nil && p.Shard != from.Shard {
			return p
		}
	}
	return nil
}
