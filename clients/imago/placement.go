package imago

import (
	"cmp"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	// shardTries is how many shards a keyless batch may be offered to.
	shardTries = 3
	// shunFor is how long a shard that failed gets no new keyless messages.
	shunFor = time.Second
)

// placedBy says how a message's partition was chosen. With none of these, any partition would do.
type placedBy uint8

const (
	byHash     placedBy = 1 << iota // its key or id
	byChoice                        // the partitioner, or OnePartition
	despiteKey                      // with byChoice: though it has a key or id
)

// placement is the part of a producer that chooses partitions.
type placement struct {
	route *route

	// keys is the map by which the queued batches were hashed. While respreading, it lags the
	// route, and messages with keys wait, so that the batches placed by the old map run out.
	keys        *protocol.Topic
	respreading bool
	hashed      int      // batches in lanes that have messages placed byHash
	misplaced   []*batch // refused for their key map; each key's are in order

	turn    int      // the partition that last took keyless messages
	roaming [2]*lane // its lanes, for prompt and for delayed messages
	settled bool     // with OnePartition, turn is chosen
	shunned map[string]time.Time
}

// adopt starts using a route.
func (p *Producer) adopt(r *route) {
	if p.route = r; p.keys == nil {
		p.keys = &r.Topic
	}
	p.roaming = [2]*lane{}
	p.respreading = p.respreading || p.keysChanged()
	p.respread()
}

func (p *Producer) keysChanged() bool {
	return p.keys.ID != p.route.ID || p.keys.KeyVersion != p.route.KeyVersion
}

// place chooses a message's lane.
func (p *Producer) place(m *Message) (*lane, placedBy, error) {
	key, delayed := m.Placement(), m.Due != 0
	if p.config.Partitioner != nil {
		if partition := p.config.Partitioner(*m, len(p.route.Shards)); partition != AnyPartition {
			if !p.route.has(partition) {
				return nil, 0, p.route.noPartition(partition)
			}
			if len(key) > 0 {
				return p.lane(partition, delayed), byChoice | despiteKey, nil
			}
			return p.lane(partition, delayed), byChoice, nil
		}
	}
	switch {
	case len(key) > 0:
		return p.lane(p.keys.PartitionFor(key), delayed), byHash, nil
	case p.config.OnePartition:
		if !p.settled || !p.route.has(p.turn) {
			p.advance()
			p.settled = true
		}
		return p.lane(p.turn, delayed), byChoice, nil
	}
	roaming := &p.roaming[0]
	if delayed {
		roaming = &p.roaming[1]
	}
	if l := *roaming; l == nil || !l.takes(m, 0) {
		if l != nil {
			p.sealFull(l)
		}
		p.advance()
		*roaming = p.lane(p.turn, delayed)
	}
	return *roaming, 0, nil
}

// advance moves the turn to the next partition that is in good health, or failing that to the next.
func (p *Producer) advance() {
	if !p.advanceTo(p.healthy) {
		p.advanceTo(p.route.has)
	}
}

func (p *Producer) advanceTo(suits func(partition int) bool) bool {
	for step := range len(p.route.Shards) {
		if partition := (p.turn + 1 + step) % len(p.route.Shards); suits(partition) {
			p.turn = partition
			return true
		}
	}
	return false
}

func (p *Producer) healthy(partition int) bool {
	if !p.route.has(partition) {
		return false
	}
	_, shunned := p.shunned[p.route.Shards[partition]]
	shard := p.route.shard(partition)
	return !shunned && shard.Master != "" && !shard.Draining
}

func (p *Producer) shun(shard string, now time.Time) {
	p.shunned[shard] = now.Add(shunFor)
	p.roaming = [2]*lane{}
}

// divert moves a failing lane's keyless batches to another shard. One that may be stored would then
// be stored twice, so it first gives its shard the time to elect a master.
func (p *Producer) divert(l *lane, now time.Time) {
	const election = 5 * time.Second
	if len(p.route.Brokers) == 0 {
		return
	}
	gone := !p.route.has(l.partition)
	staysDown := gone || now.Sub(l.since) > min(election, p.config.DeliveryTimeout/shardTries)
	elsewhere := func(partition int) bool {
		return p.healthy(partition) && (gone || p.route.Shards[partition] != p.route.Shards[l.partition])
	}
	p.dequeueIf(l, func(b *batch) bool {
		return b.placed == 0 && b.moves < shardTries-1 && (staysDown || !b.maybeStored) && p.advanceTo(elsewhere)
	}, func(b *batch) {
		b.moves++
		b.origin.Sequence = 0
		p.enqueue(p.lane(p.turn, l.delayed), b)
	})
}

// setAside takes out of a lane the batches that were hashed by a map that no longer holds.
func (p *Producer) setAside(l *lane) {
	p.dequeueIf(l, func(b *batch) bool { return b.placed&byHash != 0 }, func(b *batch) {
		p.misplaced = append(p.misplaced, b)
	})
}

// respread switches to the route's key map once no batch placed by the old one can still be stored,
// and places again those that were refused.
func (p *Producer) respread() {
	if !p.respreading || p.hashed > 0 {
		return
	}
	p.keys, p.respreading = &p.route.Topic, false
	for _, b := range p.misplaced {
		p.scatter(b)
	}
	p.misplaced = nil
	for _, k := range p.links {
		k.wake.ring()
	}
	p.progress.raise()
}

// scatter sends a batch's messages anew. The batch finishes when they all have.
func (p *Producer) scatter(b *batch) {
	var unpacked []byte
	records, err := b.encode(protocol.Uncompressed).Records(&unpacked)
	if err != nil {
		p.fail(b, err)
		return
	}
	b.scattered = make([]outcome, b.builder.Count())
	left := len(b.scattered)
	var m Message
	for i := 0; records.Next(&m); i++ {
		l, by := b.lane, b.placed&byChoice
		if key := m.Placement(); len(key) > 0 {
			l, by = p.lane(p.keys.PartitionFor(key), l.delayed), byHash
		}
		part := p.add(l, &m, by)
		if b.deadline.Before(part.deadline) {
			part.deadline = b.deadline
		}
		part.maybeStored = part.maybeStored || b.maybeStored
		part.addCallback(func(receipt Receipt, err error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			b.scattered[i], b.err = outcome{receipt, err}, cmp.Or(b.err, err)
			if left--; left == 0 {
				p.finish(b)
			}
		}, m.Due)
	}
}
