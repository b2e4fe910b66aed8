package imago

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// pool holds the shared connections to one broker: one, unless very many requests are waiting.
type pool struct {
	turn  turn
	conns []*conn
}

// connTo returns a shared connection to a broker, dialling if there is none with room.
func (c *Client) connTo(ctx context.Context, addr string) (*conn, error) {
	c.mu.Lock()
	p := c.pools[addr]
	if p == nil {
		p = &pool{turn: newTurn()}
		c.pools[addr] = p
	}
	c.mu.Unlock()

	if err := p.turn.take(ctx); err != nil {
		return nil, err
	}
	defer p.turn.give()
	p.conns = slices.DeleteFunc(p.conns, (*conn).broken)
	for _, cn := range p.conns {
		if cn.waiting() < callsPerConn {
			return cn, nil
		}
	}
	cn, err := c.dial(ctx, addr, nil)
	if err != nil {
		return nil, err
	}
	c.spawn(cn.keepAlive)
	p.conns = append(p.conns, cn)
	return cn, nil
}

// call sends one request to a broker on a shared connection, and waits for its reply.
func (c *Client) call(ctx context.Context, addr string, r request) (*Reply, error) {
	cn, err := c.connTo(ctx, addr)
	if err != nil {
		return nil, err
	}
	return cn.call(ctx, r)
}

// askAny returns the first answer that any broker gives. It asks them in turn, moving on when one
// fails or is slow, so ask must be safe to repeat and to run beside itself.
func askAny[T any](ctx context.Context, c *Client, ask func(ctx context.Context, addr string) (T, error)) (T, error) {
	type answer struct {
		addr  string
		value T
		err   error
	}
	c.mu.Lock()
	addrs := slices.Clone(c.brokers)
	c.mu.Unlock()

	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, len(addrs))
	var failures []error
	for asked := 0; len(failures) < len(addrs); {
		var slow <-chan time.Time
		if asked < len(addrs) {
			addr := addrs[asked]
			asking.Go(func() {
				value, err := ask(ctx, addr)
				answers <- answer{addr, value, err}
			})
			asked++
			slow = time.After(nextBrokerAfter)
		}
		select {
		case a := <-answers:
			if a.err == nil {
				c.prefer(a.addr)
			}
			if !retriable(a.err) {
				return a.value, a.err
			}
			failures = append(failures, a.err)
		case <-slow:
		}
	}
	var none T
	return none, errors.Join(failures...)
}

func (c *Client) askLast(addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.brokers, addr); i >= 0 {
		c.brokers = append(slices.Delete(c.brokers, i, i+1), addr)
	}
}

func (c *Client) prefer(addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.brokers, addr); i > 0 {
		c.brokers = slices.Insert(slices.Delete(c.brokers, i, i+1), 0, addr)
	}
}

// learnBrokers remembers a route's brokers, so that the client outlives its seeds.
func (c *Client) learnBrokers(r *route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.brokers) >= maxBrokers {
		c.brokers = slices.Clone(c.seeds)
	}
	for _, shard := range r.Brokers {
		for _, addr := range append([]string{shard.Master}, shard.Replicas...) {
			if addr != "" && !slices.Contains(c.brokers, addr) {
				c.brokers = append(c.brokers, addr)
			}
		}
	}
}
