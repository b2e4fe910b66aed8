package imago

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Delivery is a message that a consumer holds. Under Run and RunBatches it is valid until the handler
// returns, and is answered for it. One from Next stays valid, and the caller answers it.
type Delivery struct {
	Record
	// Attempt counts from 1. Only a failure or a lapsed lease raises it.
	Attempt int

	fetch    *fetch
	answered bool
	refused  bool // by its own Nak
	repeat   bool // this consumer may have had it before
}

// Ack finishes the message, and unless the mode is Shared all before it in its partition. It does not
// wait: see [Consumer.Flush]. Only a message's first answer counts.
func (d *Delivery) Ack() { d.answer(protocol.Ack, 0) }

// Nak spends an attempt, and has the message tried again after the consumer's RetryInterval. Unless the
// mode is Shared, the later messages of its partition are taken back too, and their answers are ignored.
func (d *Delivery) Nak() { d.answer(protocol.Nak, d.fetch.seat.consumer.config.RetryInterval) }

// NakAfter is Nak with a pause of its own.
func (d *Delivery) NakAfter(pause time.Duration) {
	d.answer(protocol.Nak, min(max(pause, time.Nanosecond), protocol.MaxDelay))
}

func (d *Delivery) answer(verb *protocol.Verb, delay time.Duration) {
	if !d.answered {
		d.answered, d.refused = true, verb == protocol.Nak
		d.fetch.seat.answer(d.fetch, answer{verb, d.Partition, d.Offset, d.Offset + 1, delay})
	}
}

// fetch is the messages of one PULL.
type fetch struct {
	seat     *seat
	number   uint64 // among the seat's
	returned uint64 // how many of the seat's NAKs the broker had seen
	shared   bool   // the group's mode is Shared

	deliveries *[]Delivery
	buffers    [][]byte
	size       int
	parcels    int // not yet finished
}

// parcel is messages of one partition, which one handler takes in order.
type parcel []Delivery

var deliveryLists = sync.Pool{New: func() any { return new([]Delivery) }}

// unpack adds the messages of a BATCH frame. A frame has one partition and one attempt.
func (f *fetch) unpack(topic string, id protocol.TopicID, frame *protocol.Frame, attempt int) error {
	c, err := newCursor(topic, id, []*protocol.Frame{frame})
	if err != nil {
		return err
	}
	f.buffers, f.size = append(f.buffers, frame.Payload), f.size+len(frame.Payload)
	list := slices.Grow(*f.deliveries, c.left)
	for c.left > 0 {
		record, err := c.next()
		if err != nil {
			return err
		}
		if c.scratch != nil { // each compressed batch needs its own
			f.buffers, f.size, c.scratch = append(f.buffers, c.scratch), f.size+len(c.scratch), nil
		}
		list = list[:len(list)+1]
		d := &list[len(list)-1]
		d.Record, d.Attempt, d.fetch, d.answered, d.refused = *record, attempt, f, false, false
	}
	*f.deliveries = list
	return nil
}

func (f *fetch) free() {
	for _, buf := range f.buffers {
		freeBuffer(buf)
	}
	*f.deliveries = (*f.deliveries)[:0]
	deliveryLists.Put(f.deliveries)
}

// inbox holds what has been fetched, and decides how much more to fetch.
type inbox struct {
	config *ConsumerConfig
	work   bell // a parcel may be ready, or the last feed has ended

	mu      sync.Mutex
	parcels []parcel
	busy    map[int]bool   // partitions that a handler is working through, unless the mode is Shared
	reached map[int]uint64 // the offset after the highest that each partition has delivered
	count   int            // of messages, waiting or being handled
	size    int
	depth   int           // the count to aim for
	room    chan struct{} // if a feed waits, closed when a parcel is finished
	drained bool
}

const (
	// foresight is how much work is fetched ahead. It bounds how long a partition takes to change owner,
	// and how much of a shared group's work one member keeps from the others.
	foresight = 250 * time.Millisecond
	maxDepth  = 1 << 15
)

func (in *inbox) init(config *ConsumerConfig) {
	in.config, in.work, in.depth = config, newBell(), config.Concurrency
	in.busy, in.reached = map[int]bool{}, map[int]uint64{}
}

// awaitRoom returns how many messages to ask for, once that is worth a request.
func (in *inbox) awaitRoom(ctx context.Context, shared bool) (int, error) {
	for {
		in.mu.Lock()
		n := in.depth - in.count
		if n > 0 && n >= min(in.depth/4, in.config.FetchCount) && in.size < in.config.BufferBytes {
			if !shared { // a fetch comes from few partitions, and each handler needs its own
				n = min(n, max(1, in.depth/in.config.Concurrency))
			}
			in.mu.Unlock()
			return min(n, in.config.FetchCount), context.Cause(ctx)
		}
		if in.room == nil {
			in.room = make(chan struct{})
		}
		room := in.room
		in.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

// add cuts a fetch into parcels. A message that has failed before goes alone, so that in a batch it
// cannot condemn others.
func (in *inbox) add(f *fetch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	all := *f.deliveries
	longest := len(all)
	if f.shared {
		longest = (len(all)-1)/in.config.Concurrency + 1
	}
	in.count, in.size = in.count+len(all), in.size+f.size
	for len(all) > 0 {
		first, n := &all[0], 1
		for first.Attempt == 1 && n < min(longest, len(all)) && all[n].Partition == first.Partition && all[n].Attempt == 1 {
			n++
		}
		if in.config.IDCache != nil {
			in.markRepeats(all[:n])
		}
		in.parcels, all = append(in.parcels, all[:n:n]), all[n:]
		f.parcels++
	}
	in.work.ring()
}

func (in *inbox) markRepeats(p parcel) {
	reached := in.reached[p[0].Partition]
	for i := range p {
		p[i].repeat = p[i].Attempt > 1 || p[i].Offset < reached
	}
	in.reached[p[0].Partition] = max(reached, p[len(p)-1].Offset+1)
}

// take waits for a parcel whose turn it is. After the last of a drain it returns io.EOF.
func (in *inbox) take(ctx, pulling context.Context) (parcel, error) {
	for {
		if err := cmp.Or(context.Cause(pulling), ctx.Err()); err != nil {
			return nil, err
		}
		if p, err := in.poll(); p != nil || err != nil {
			return p, err
		}
		select {
		case <-in.work:
		case <-pulling.Done():
		case <-ctx.Done():
		}
	}
}

func (in *inbox) poll() (parcel, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	i := slices.IndexFunc(in.parcels, func(p parcel) bool { return !in.busy[p[0].Partition] })
	if i < 0 {
		if in.drained && len(in.parcels) == 0 {
			in.work.ring()
			return nil, io.EOF
		}
		return nil, nil
	}
	p := in.parcels[i]
	copy(in.parcels[1:], in.parcels[:i])
	in.parcels[0], in.parcels = nil, in.parcels[1:]
	if !p[0].fetch.shared {
		in.busy[p[0].Partition] = true
	}
	if len(in.parcels) > 0 {
		in.work.ring()
	}
	return p, nil
}

// finish accounts for a parcel, of which so many messages were handled in so long. It reports whether
// that was the last of its fetch.
func (in *inbox) finish(p parcel, handled int, took time.Duration) (last bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	f := p[0].fetch
	delete(in.busy, p[0].Partition)
	in.count -= len(p)
	if f.parcels--; f.parcels == 0 {
		in.size -= f.size
	}
	if handlers := in.config.Concurrency; handled > 0 {
		const growth = 8
		pace := int(min(int64(foresight)*int64(handled)/int64(took+1), maxDepth))
		in.depth = max(handlers, min(handlers*pace, growth*in.depth, maxDepth))
	}
	if in.room != nil {
		close(in.room)
		in.room = nil
	}
	return f.parcels == 0
}

func (in *inbox) idle() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.count == 0
}

// end says that no more will be added.
func (in *inbox) end() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.drained = true
	in.work.ring()
}
