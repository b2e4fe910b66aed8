package imago

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"
)

// inbox holds what has been fetched, and decides how much more to fetch.
type inbox struct {
	config *ConsumerConfig
	work   bell // a parcel may be ready, or the last feed has ended

	mu      sync.Mutex
	parcels []*parcel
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
	in.count, in.size = in.count+f.count, in.size+f.size
	for _, all := range f.arrived {
		longest := f.count
		if all.attempt > 1 {
			longest = 1
		} else if f.shared {
			longest = (f.count-1)/in.config.Concurrency + 1
		}
		all.reached = in.reached[all.partition]
		in.reached[all.partition] = max(all.reached, all.end())
		for all.left > 0 {
			p := all
			p.count = min(longest, all.left)
			p.cursor = all.cut(p.count)
			in.parcels = append(in.parcels, &p)
			f.unfinished++
		}
	}
	in.work.ring()
}

// take waits for a parcel whose turn it is. After the last of a drain it returns io.EOF.
func (in *inbox) take(ctx, pulling context.Context) (*parcel, error) {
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

func (in *inbox) poll() (*parcel, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	i := slices.IndexFunc(in.parcels, func(p *parcel) bool { return !in.busy[p.partition] })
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
	if !p.fetch.shared {
		in.busy[p.partition] = true
	}
	if len(in.parcels) > 0 {
		in.work.ring()
	}
	return p, nil
}

// finish accounts for a parcel, of which so many messages were handled in so long. It reports whether
// that was the last of its fetch.
func (in *inbox) finish(p *parcel, handled int, took time.Duration) (last bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	f := p.fetch
	delete(in.busy, p.partition)
	in.count -= p.count
	if f.unfinished--; f.unfinished == 0 {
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
	return f.unfinished == 0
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
