package nats

import (
	"math"
	"sync"
	"sync/atomic"
)

// interest is what a subscription asks for.
type interest struct{ subject, queue string }

// subscription belongs to a client, to another broker, or to a request of this broker's own.
type subscription struct {
	interest
	client  *client
	sid     string
	private bool // see isPrivate

	peer   string
	answer chan []byte

	delivered, limit atomic.Uint64
}

// router holds the subscriptions of the whole cluster, and the links to the other brokers.
type router struct {
	mu      sync.RWMutex
	version atomic.Uint64 // of subscriptions
	all     tree[*subscription]
	wanted  map[interest]int // by this broker's own subscriptions
	links   map[string]*link
}

func (r *router) add(sub *subscription) {
	sub.limit.Store(math.MaxUint64)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all.add(sub.subject, sub)
	r.version.Add(1)
	if sub.peer != "" {
		return
	}
	if r.wanted[sub.interest]++; r.wanted[sub.interest] == 1 {
		r.announce(wantVerb.Name, sub.interest)
	}
}

func (r *router) remove(sub *subscription) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all.remove(sub.subject, sub)
	r.version.Add(1)
	if sub.peer != "" {
		return
	}
	if r.wanted[sub.interest]--; r.wanted[sub.interest] == 0 {
		delete(r.wanted, sub.interest)
		r.announce(unwantVerb.Name, sub.interest)
	}
}

// announce is called under the lock, so that each peer hears of changes in their order.
func (r *router) announce(verb string, in interest) {
	for _, l := range r.links {
		l.push(appendInterest(nil, verb, in))
	}
}

// link returns nil if there is none to that broker now.
func (r *router) link(peer string) *link {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.links[peer]
}
