package nats

import (
	"strconv"
	"strings"

	"github.com/imagomq/imago/protocol"
)

// weight is about how much memory a subscription takes.
func (sub *subscription) weight() int {
	const perToken = 256
	return len(sub.subject) + len(sub.queue) + len(sub.sid) + perToken*(1+strings.Count(sub.subject, "."))
}

func (c *client) handleSubscribe(f *protocol.Frame) {
	if !c.admits(f.Args, invalidSubject) {
		return
	}
	sub := &subscription{client: c, sid: string(f.Args[len(f.Args)-1])}
	if sub.subject = string(f.Args[0]); len(f.Args) == 3 {
		sub.queue = string(f.Args[1])
	}
	sub.private = isPrivate(sub.subject)
	switch {
	case !isPattern(sub.subject):
		c.warn(invalidSubject)
	case !c.maySubscribe(sub):
		text := "Permissions Violation for Subscription to " + strconv.Quote(sub.subject)
		if sub.queue != "" {
			text += " using queue " + strconv.Quote(sub.queue)
		}
		c.warn(text)
	case !c.subscribe(sub):
		c.warn(tooManySubs)
	default:
		c.confirm()
	}
}

// subscribe reports whether there is room. A sid that is in use keeps its subscription.
func (c *client) subscribe(sub *subscription) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subs[sub.sid] != nil {
		return true
	}
	if len(c.subs) >= MaxSubscriptions || c.subscribed+sub.weight() > maxSubscribed {
		return false
	}
	c.subs[sub.sid] = sub
	c.subscribed += sub.weight()
	c.server.router.add(sub)
	return true
}

func (c *client) handleUnsubscribe(f *protocol.Frame) {
	var limit uint64
	if len(f.Args) == 2 {
		limit, _ = parseNumber(f.Args[1])
	}
	c.mu.Lock()
	sub := c.subs[string(f.Args[0])]
	c.mu.Unlock()
	if sub != nil {
		if sub.limit.Store(limit); sub.delivered.Load() >= limit {
			c.unsubscribe(sub)
		}
	}
	c.confirm()
}

func (c *client) unsubscribe(sub *subscription) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subs[sub.sid] == sub {
		delete(c.subs, sub.sid)
		c.subscribed -= sub.weight()
		c.server.router.remove(sub)
	}
}
