package imago

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	// routeLifetime bounds how long a change goes unnoticed if its INFO is missed.
	routeLifetime = 30 * time.Second
	maxRoutes     = 4096
	maxBrokers    = 256
)

// route says where a topic's partitions are. Only its expiry ever changes.
type route struct {
	protocol.Route
	source  string // the broker that gave it, which serves everything if it is standalone
	created bool   // asking for it created the topic

	client  *Client
	changes uint64 // the client's routeChanges before it was asked for
	fetched time.Time
	expired atomic.Bool
}

// routeSlot caches a topic's route. Callers that miss together share one request.
type routeSlot struct {
	turn  turn
	route *route
}

// route returns a topic's route, from the cache while that is fresh.
func (c *Client) route(ctx context.Context, topic string, create bool) (*route, error) {
	if err := protocol.CheckTopic(topic); err != nil {
		return nil, err
	}
	asked := time.Now()
	slot := c.routeSlot(topic)
	if err := slot.turn.take(ctx); err != nil {
		return nil, err
	}
	defer slot.turn.give()
	if r := slot.route; r != nil && (r.fresh() || r.fetched.After(asked)) {
		return r, nil
	}
	r, err := c.fetchRoute(ctx, topic, create)
	slot.route = r
	return r, err
}

// currentRoute asks for a topic's route whatever is cached, and retries while no broker can say.
func (c *Client) currentRoute(ctx context.Context, topic string, create bool) (r *route, err error) {
	if err := protocol.CheckTopic(topic); err != nil {
		return nil, err
	}
	err = c.retry(ctx, func() error {
		r, err = c.fetchRoute(ctx, topic, create)
		return err
	})
	return r, err
}

func (c *Client) routeSlot(topic string) *routeSlot {
	c.mu.Lock()
	defer c.mu.Unlock()
	slot := c.routes[topic]
	if slot == nil {
		if len(c.routes) == maxRoutes {
			clear(c.routes)
		}
		slot = &routeSlot{turn: newTurn()}
		c.routes[topic] = slot
	}
	return slot
}

func (c *Client) fetchRoute(ctx context.Context, topic string, create bool) (*route, error) {
	ask := request{verb: protocol.TopicRoute, operands: func(l protocol.Line) protocol.Line {
		return l.Arg(topic).Flag("create", create)
	}}
	r, err := askAny(ctx, c, func(ctx context.Context, addr string) (*route, error) {
		r := &route{source: addr, client: c, changes: c.routeChanges.Load(), fetched: time.Now()}
		reply, err := c.call(ctx, addr, ask)
		if err != nil {
			return nil, err
		}
		r.created = reply.created()
		if r.Route, err = onlyRow[protocol.Route](reply, nil); err == nil && len(r.Keyed) == 0 {
			err = ErrUnavailable.Errorf("the topic %s has no partitions yet", topic)
		}
		return r, err
	})
	if err != nil {
		return nil, err
	}
	c.learnBrokers(r)
	return r, nil
}

func (r *route) fresh() bool {
	return !r.expired.Load() && r.changes == r.client.routeChanges.Load() && time.Since(r.fetched) < routeLifetime
}

// expire marks a route that has proved wrong, so that the next look-up fetches another. That asks
// another broker first: one that is cut off from ZooKeeper would give the same answer for ever.
func (r *route) expire() {
	if !r.expired.Swap(true) {
		r.client.askLast(r.source)
	}
}

// has reports whether the partition exists and is not retired.
func (r *route) has(partition int) bool {
	return 0 <= partition && partition < len(r.Shards) && r.Shards[partition] != protocol.Retired
}

// partitions lists those that the route has.
func (r *route) partitions() []int {
	var live []int
	for partition := range r.Shards {
		if r.has(partition) {
			live = append(live, partition)
		}
	}
	return live
}

// shard says who serves a partition that the route has.
func (r *route) shard(partition int) protocol.ShardRoute {
	if len(r.Brokers) == 0 {
		return protocol.ShardRoute{Master: r.source}
	}
	return r.Brokers[r.Shards[partition]]
}

// master returns the address of a partition's master.
func (r *route) master(partition int) (string, error) {
	if !r.has(partition) {
		return "", r.noPartition(partition)
	}
	if addr := r.shard(partition).Master; addr != "" {
		return addr, nil
	}
	return "", ErrUnavailable.Errorf("the shard %s has no master", r.Shards[partition])
}

// replica returns the address of any of a partition's replicas, or "".
func (r *route) replica(partition int) string {
	if !r.has(partition) || len(r.shard(partition).Replicas) == 0 {
		return ""
	}
	replicas := r.shard(partition).Replicas
	return replicas[rand.N(len(replicas))]
}

func (r *route) noPartition(partition int) error {
	if 0 <= partition && partition < len(r.Shards) {
		return ErrNoPartition.Errorf("partition %d of %s is retired", partition, r.Name)
	}
	return ErrNoPartition.Errorf("%s has partitions 0 to %d, and no partition %d", r.Name, len(r.Shards)-1, partition)
}

// Partitions lists the numbers of a topic's partitions as they are now, without those retired.
func (c *Client) Partitions(ctx context.Context, topic string) ([]int, error) {
	r, err := c.currentRoute(ctx, topic, false)
	if err != nil {
		return nil, err
	}
	return r.partitions(), nil
}
