package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// follow is the replica's role.
func (c *Cluster) follow(ctx context.Context, plan shard.Plan) {
	for failures, since := 0, time.Now(); ; failures++ {
		streamed, err := c.followOnce(ctx, plan)
		if ctx.Err() != nil {
			return
		}
		if streamed {
			failures, since = 0, time.Now()
		}
		// A master that could spare this broker has long since dropped it, and then it cannot stand. One
		// that could not is stalled, though it may still be registered.
		if time.Since(since) > c.stallLimit() {
			c.stepAndWake(func() { c.machine.Unreachable(plan.Epoch) })
		}
		const persistent = 10
		if streamed || failures == persistent {
			c.logger.Warn("no stream from the master", "master", plan.Master.Broker, "error", err)
		}
		if !pause(ctx, retryAfter(failures)) {
			return
		}
	}
}

// replica is this broker's side of one stream from its master.
type replica struct {
	cluster *Cluster
	ctx     context.Context
	peer    *peer
	tenure  *log.Tenure

	resumes  map[*log.Log]entry // gathered until resumed
	streamed bool
	buffer   []byte

	mu       sync.Mutex
	acks     []byte
	trims    map[*log.Log]uint64
	wakeAcks chan struct{}
}

func (c *Cluster) followOnce(ctx context.Context, plan shard.Plan) (streamed bool, err error) {
	address := c.addressOf(plan.Master)
	if address == "" {
		return false, errors.New("the master is not registered")
	}
	p, err := c.dial(ctx, address)
	if errors.Is(err, syscall.ECONNREFUSED) || err == nil && p.member != plan.Master {
		c.stepAndWake(func() { c.machine.Unreachable(plan.Epoch) })
	}
	if err != nil {
		return false, err
	}
	defer p.close()
	if p.member != plan.Master {
		return false, fmt.Errorf("another broker answers at %s", address)
	}
	tenure, err := c.broker.Store().Begin(ctx, plan.Epoch)
	if err != nil {
		return false, err
	}
	defer tenure.End(errDeposed)

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, p.close)
	defer context.AfterFunc(tenure.Context(), cancel)()

	r := &replica{
		cluster: c, ctx: ctx, peer: p, tenure: tenure,
		resumes: map[*log.Log]entry{}, trims: map[*log.Log]uint64{}, wakeAcks: make(chan struct{}, 1),
	}
	c.following.Store(r)
	defer c.following.Store(nil)
	p.silence, p.replies.Allocate = c.lag(), r.allocate
	if err := r.greet(plan.Epoch); err != nil {
		return false, err
	}
	running.Go(r.sendAcks)
	running.Go(r.trimLogs)
	err = r.receive()
	return r.streamed, err
}

func (r *replica) allocate(size int) []byte {
	if size > protocol.MaxReused {
		return make([]byte, size) // the log may keep it
	}
	if cap(r.buffer) < size {
		r.buffer = make([]byte, min(2*size, protocol.MaxReused))
	}
	return r.buffer[:size]
}

// maxRequest keeps a REPLICA request under the limit of any master.
const maxRequest = 512 << 10

func (r *replica) request(entries []byte) error {
	return r.peer.write(protocol.NewLine(nil, 0, protocol.Replica).Payload(entries))
}

func (r *replica) greet(epoch uint32) error {
	var out []byte
	for _, l := range r.cluster.broker.Store().Logs() {
		bounds := l.Bounds()
		if bounds.Next == 0 {
			continue
		}
		e := entry{kind: holds, log: l.ID(), a: bounds.First, b: bounds.Next}
		for _, start := range l.Epochs() {
			e.data = le.AppendUint64(le.AppendUint32(e.data, start.Epoch), start.Offset)
		}
		if out = e.append(out); len(out) >= maxRequest {
			if err := r.request(out); err != nil {
				return err
			}
			out = out[:0]
		}
	}
	return r.request(entry{kind: hello, a: uint64(epoch)}.append(out))
}

func (r *replica) receive() error {
	for {
		f, err := r.peer.next()
		if err != nil {
			return err
		}
		if f.Err != nil {
			return f.Err
		}
		if err := eachEntry(f.Payload, r.apply); err != nil {
			return err
		}
		if err := r.cluster.broker.Store().WaitForRoom(r.ctx); err != nil {
			return err
		}
	}
}

func (r *replica) apply(e entry) error {
	c := r.cluster
	switch e.kind {
	case resumed:
		return r.rewind()
	case caughtUp:
		return c.repairs.caughtUp()
	default:
	}
	l, err := r.log(e.log)
	if l == nil {
		return err
	}
	switch e.kind {
	case resume, restart:
		r.resumes[l] = e
	case batches:
		err = r.copy(l, e.data)
	case gap:
		err = r.tenure.CopyGap(l, e.a, uint32(e.b))
	case marks:
		if l.Commit(e.b); e.a > l.Bounds().First {
			r.mu.Lock()
			r.trims[l] = e.a
			r.mu.Unlock()
		}
	default:
		err = errBadStream
	}
	if errors.Is(err, protocol.NoTopic) {
		return nil
	}
	return err
}

// log finds a log, waiting a little for its topic to be defined here. It is nil if that was deleted.
func (r *replica) log(id log.ID) (*log.Log, error) {
	t, err := r.cluster.catalog.await(r.ctx, id.Topic)
	if t == nil {
		return nil, err
	}
	l, _ := t.Log(id.Kind, int(id.Partition))
	return l, nil
}

func (r *replica) copy(l *log.Log, data []byte) error {
	for len(data) > 0 {
		b, ok := protocol.FirstBatch(data)
		if !ok || !b.BodyIntact() {
			return errBadStream
		}
		if err := r.tenure.Copy(l, b); err != nil {
			return err
		}
		data = data[len(b):]
	}
	return nil
}

// rewind makes the logs prefixes of the master's.
func (r *replica) rewind() error {
	c := r.cluster
	emptied, ends := map[*log.Log]uint64{}, map[*log.Log]uint64{}
	for l, e := range r.resumes {
		ends[l] = e.a
		// What it holds below the offset is not known to be the master's, and must go as well.
		if bounds := l.Bounds(); e.kind == restart && bounds.First < e.a && e.a <= bounds.Next {
			emptied[l] = bounds.First
		}
	}
	for _, step := range []map[*log.Log]uint64{emptied, ends} {
		if err := c.broker.Rewind(step); err != nil {
			return err
		}
	}
	var restarted []*log.Log
	for l, end := range ends {
		if next := l.Bounds().Next; next != end {
			return fmt.Errorf("%s is damaged where it parts from the master's, and now ends at %d", l.Dir(), next)
		}
		restarted = append(restarted, l)
	}
	r.synced(restarted)
	clear(r.resumes)
	if !r.streamed {
		r.streamed = true
		c.stepAndWake(c.machine.Reached)
	}
	return nil
}

// synced acknowledges how far these logs are synced. The flusher calls it.
func (r *replica) synced(logs []*log.Log) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range logs {
		r.acks = entry{kind: ack, log: l.ID(), a: l.Bounds().Synced}.append(r.acks)
	}
	nudge(r.wakeAcks)
}

func (r *replica) sendAcks() {
	defer r.peer.close()
	heartbeat := time.NewTicker(r.cluster.tick())
	defer heartbeat.Stop()
	var acks []byte
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.wakeAcks:
		case <-heartbeat.C:
		}
		r.mu.Lock()
		acks, r.acks = r.acks, acks[:0]
		r.mu.Unlock()
		for rest, more := acks, true; more; more = len(rest) > 0 {
			n := min(len(rest), maxRequest/entryHeaderSize*entryHeaderSize)
			if r.request(rest[:n]) != nil {
				return
			}
			rest = rest[n:]
		}
	}
}

// trimLogs expires what the master has expired. That may mean writing a snapshot first, so it is kept
// out of the stream's way.
func (r *replica) trimLogs() {
	for pause(r.ctx, 10*r.cluster.tick()) {
		r.mu.Lock()
		trims := r.trims
		r.trims = map[*log.Log]uint64{}
		r.mu.Unlock()
		for l, first := range trims {
			t := r.cluster.broker.TopicByID(l.ID().Topic)
			if t == nil {
				continue
			}
			if err := t.Trim(r.ctx, l, first); err != nil && r.ctx.Err() == nil {
				r.cluster.logger.Error("cannot expire what the master has", "log", l.Dir(), "error", err)
			}
			r.mu.Lock()
			if _, newer := r.trims[l]; !newer && l.Bounds().First < first {
				r.trims[l] = first // the log has not got that far yet
			}
			r.mu.Unlock()
		}
	}
}
