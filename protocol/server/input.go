package server

import "github.com/imagomq/imago/protocol"

// input is the part of a conn that turns bytes into calls of the session.
//
// One goroutine at a time is the dispatcher. As a rule it is the one that read the bytes. When a
// request has to wait, a new goroutine takes over until the input is used up, and the reader queues
// for it.
type input struct {
	dispatching bool
	queue       *buffer // read, and waiting for the dispatcher
	taken       int     // size of the queue that the dispatcher is working through
	discarded   bool    // input came after the connection began finishing

	// These belong to the dispatcher, or to the holder of mu while there is none.
	session  protocol.Session
	parser   protocol.Parser
	granted  int64 // of Server.payloads
	progress progress
	declined *protocol.Frame // for Do. As an argument of takeOver it would live as long as that goroutine.
}

func (c *conn) SetGrammar(g *protocol.Grammar) { c.parser.Grammar = g }

// receive takes what was read, without waiting, and reports whether to read on.
func (c *conn) receive(data []byte) (more bool) {
	c.mu.Lock()
	if c.dispatching || c.finishing.Load() {
		defer c.unlock()
		return c.enqueue(data)
	}
	c.dispatching, c.gathering = true, whileTrying
	c.mu.Unlock()

	rest := c.try(data)
	if len(rest) == 0 && c.declined == nil {
		c.endDispatch()
		return true
	}
	c.mu.Lock()
	defer c.unlock()
	go c.takeOver()
	return c.enqueue(rest)
}

func (c *conn) enqueue(data []byte) (more bool) {
	if c.finishing.Load() {
		c.discarded = true
	} else if len(data) > 0 {
		c.queue = c.queue.append(data).compact()
	}
	return c.queue.size() < c.bound(maxInput)
}

// try handles requests until one has to wait. That one is either declined or still in rest.
func (c *conn) try(data []byte) (rest []byte) {
	defer c.containPanic()
	c.parser.MaxPayload = c.server.limits.Load().MaxPayload
	for len(data) > 0 && c.declined == nil && !c.finishing.Load() && c.mayParse() {
		request, after := c.parser.Next(data)
		if request == nil {
			c.progress.received += len(data)
			data = nil
			break
		}
		data = after
		c.releasePayload()
		if fatal := isFatal(request); !c.session.Try(request) {
			c.declined = request.Clone()
		} else if fatal {
			c.Finish()
		}
		c.progress.restart()
	}
	c.session.Flush()
	return data
}

func isFatal(request *protocol.Frame) bool { return request.Err != nil && request.Err.Fatal }

// mayParse reports whether there is room for more input. A payload that has its room is read to
// the end whatever else is over its bound, so that the room is soon given back.
func (c *conn) mayParse() bool {
	if c.granted > 0 {
		return true
	}
	if c.crowded.Load() {
		return false
	}
	need := c.payloadNeed()
	if need > 0 && !c.server.payloads.TryAcquire(need) {
		return false
	}
	c.granted = need
	return true
}

func (c *conn) payloadNeed() int64 {
	if size := c.parser.Awaited(); size > smallPayload {
		return int64(min(size, maxArriving))
	}
	return 0
}

func (c *conn) releasePayload() {
	if c.granted > 0 {
		c.server.payloads.Release(c.granted)
		c.granted = 0
	}
}

// takeOver is the dispatcher that may wait.
func (c *conn) takeOver() {
	var taken *buffer
	var data []byte
	for {
		if request := c.declined; request != nil {
			c.declined = nil
			c.do(request)
		}
		if len(data) == 0 || c.finishing.Load() {
			taken.recycle()
			if taken = c.takeQueue(); taken == nil {
				return
			}
			data = taken.data
		}
		c.awaitRoomToParse()
		data = c.try(data)
	}
}

func (c *conn) do(request *protocol.Frame) {
	defer c.containPanic()
	fatal := isFatal(request)
	c.parser.Release() // request is a clone, and may wait long
	c.gather(whileDoing)
	c.session.Do(c.ctx, request)
	c.session.Flush()
	c.gather(whileTrying)
	if fatal {
		c.Finish()
	}
}

// takeQueue returns the queued input. If there is none, the caller is no longer the dispatcher.
func (c *conn) takeQueue() *buffer {
	c.mu.Lock()
	defer c.unlock()
	taken := c.queue
	c.queue, c.taken = nil, taken.size()
	if taken == nil {
		c.progress.fresh = true // the wait was not the client's doing
		c.retire()
	}
	return taken
}

func (c *conn) awaitRoomToParse() {
	if c.mayParse() {
		return
	}
	c.gather(notGathering)
	c.mu.Lock()
	_ = c.await(func() bool { return !c.crowded.Load() || c.finishing.Load() })
	c.mu.Unlock()
	if need := c.payloadNeed(); need > 0 && !c.finishing.Load() {
		c.server.starved.Add(1)
		if c.server.payloads.Acquire(c.ctx, need) == nil {
			c.granted = need
		} else {
			c.Finish()
		}
		c.server.starved.Add(-1)
	}
	c.gather(whileTrying)
}

func (c *conn) endDispatch() {
	c.mu.Lock()
	defer c.unlock()
	c.retire()
}

// retire ends the dispatcher's turn.
func (c *conn) retire() {
	if !c.parser.MidRequest() {
		c.progress.restart()
	}
	c.parser.Release()
	c.dispatching, c.gathering = false, notGathering
	c.flush()
}

// endInput notes that all of the client's bytes have been read.
func (c *conn) endInput() {
	c.eof = true
	c.signalInputEnded()
}
