package server

import (
	"time"

	"github.com/imagomq/imago/protocol"
)

// output is the part of a conn that puts replies in order.
type output struct {
	head, tail    *slot  // head is never a filled slot
	made, settled uint64 // counts of slots
	reserved      int    // weight of the slots that are not filled
	behind        int    // bytes that wait in slots
	skipReply     bool   // the greeting has been sent already

	gathering gathering
	backstop  *time.Timer

	ready    *buffer   // next for the socket
	writing  bool      // a goroutine is writing the backlog, so nobody else may write
	inFlight int       // bytes that it has taken from ready and not yet written
	wroteAt  time.Time // when it started, or last got bytes out
}

// gathering says for how long small replies are kept back, so that they leave in one write.
type gathering uint8

const (
	notGathering gathering = iota
	whileTrying            // until the end of a run of Try calls, which never wait
	whileDoing             // until Do returns, or for backstopDelay, since Do may wait long
)

const backstopDelay = time.Millisecond

// slot is a place in the order of replies, with the replies that follow it.
type slot struct {
	conn         *conn
	next         *slot
	weight       int
	filled       bool
	reply, after []byte
}

func (c *conn) Reply(parts ...[]byte) {
	c.mu.Lock()
	defer c.unlock()
	c.reply(parts...)
}

func (c *conn) reply(parts ...[]byte) {
	switch {
	case c.skipReply:
		c.skipReply = false
	case c.tail != nil:
		c.tail.after = appendParts(c.tail.after, parts)
		c.behind += sizeOf(parts)
	default:
		idle := c.ready == nil
		c.send(parts...)
		if c.gathering == notGathering {
			c.flush()
		} else if c.gathering == whileDoing && idle && c.ready != nil {
			c.armBackstop()
		}
	}
}

func (c *conn) Push(parts ...[]byte) {
	c.mu.Lock()
	defer c.unlock()
	c.send(parts...)
	c.flush()
}

func (c *conn) Reserve(weight int) protocol.Slot {
	s := &slot{conn: c, weight: max(weight, minWeight)}
	c.mu.Lock()
	defer c.unlock()
	if c.broken {
		return s
	}
	if c.tail == nil {
		c.head = s
	} else {
		c.tail.next = s
	}
	c.tail = s
	c.made++
	c.reserved += s.weight
	return s
}

func (s *slot) Fill(reply []byte) {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	if c.broken || s.filled {
		return
	}
	if s == c.head {
		c.send(reply)
	} else {
		s.reply = append(s.reply, reply...)
		c.behind += len(reply)
	}
	if c.broken {
		return
	}
	// A filled slot that has to wait still takes up memory.
	s.filled = true
	c.reserved -= s.weight - minWeight
	for c.head != nil && c.head.filled {
		c.sendHead()
	}
	if c.gathering != whileTrying {
		c.flush()
	}
}

func (c *conn) sendHead() {
	s := c.head
	if c.head = s.next; c.head == nil {
		c.tail = nil
	}
	c.settled++
	c.reserved -= minWeight
	c.behind -= len(s.reply) + len(s.after)
	c.send(s.reply, s.after)
	s.next, s.reply, s.after = nil, nil, nil
}

func (c *conn) Settle() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	made := c.made
	return c.await(func() bool { return c.settled >= made })
}

func (c *conn) WaitForRoom() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The caller may be the one to fill a slot, so the replies that requests can heap up behind it
	// must not be enough to keep it waiting.
	return c.await(func() bool { return c.unsent() < c.bound(maxUnsent) && c.behind < 2*maxReserved })
}

func (c *conn) Unsent() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unsent() + c.behind
}

func (c *conn) unsent() int { return c.ready.size() + c.inFlight }

// gather changes how replies are gathered. Before a wait, it sends what has gathered so far.
func (c *conn) gather(how gathering) {
	c.mu.Lock()
	defer c.unlock()
	if c.gathering = how; how != whileTrying {
		c.flush()
	} else if c.backstop != nil {
		c.backstop.Stop()
	}
}

func (c *conn) armBackstop() {
	if c.backstop != nil {
		c.backstop.Reset(backstopDelay)
		return
	}
	c.backstop = time.AfterFunc(backstopDelay, func() {
		c.mu.Lock()
		defer c.unlock()
		c.flush()
	})
}

func (c *conn) dropOutput() {
	c.head, c.tail, c.reserved, c.behind = nil, nil, 0, 0
	c.ready = c.ready.recycle()
}
