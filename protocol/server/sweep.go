package server

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/protocol"
)

// supervise sweeps the connections until the last has gone, and then stops the loops. One sweep for
// all spares each request a timer.
func (s *Server) supervise() {
	defer close(s.stopped)
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.sweep(time.Now())
		case <-s.idle:
			if err := s.loops.Stop(); err != nil {
				s.log.Error("an event loop failed", "error", err)
			}
			if s.options.Turns != nil {
				s.options.Turns.EndTurn() // the loop may have stopped in one
			}
			return
		}
	}
}

func (s *Server) sweep(now time.Time) {
	type stall struct {
		conn  *conn
		since time.Time
	}
	var stalls []stall
	for _, c := range s.snapshot() {
		c.mu.Lock()
		c.checkHangUp()
		c.checkProgress(now)
		if c.writing && !c.broken && now.Sub(c.wroteAt) > stallTime {
			stalls = append(stalls, stall{c, c.wroteAt})
		}
		c.unlock()
	}
	excess := s.queued.Load() - maxQueued
	if excess <= 0 {
		return
	}
	slices.SortFunc(stalls, func(a, b stall) int { return a.since.Compare(b.since) })
	cut := 0
	for ; cut < len(stalls) && excess > 0; cut++ {
		c := stalls[cut].conn
		c.mu.Lock()
		excess -= int64(c.counted)
		c.abort()
		c.unlock()
	}
	if cut > 0 {
		s.log.Warn("clients that do not read their replies were cut off, to free memory",
			"count", cut, "first", stalls[0].conn.remote)
	}
}

// checkHangUp notices the end of a connection that nobody is reading.
func (c *conn) checkHangUp() {
	unread := c.parked() || c.tls != nil && (c.eof || c.dispatching)
	if !unread || c.broken {
		return
	}
	state := []unix.PollFd{{Fd: int32(c.fd), Events: pollHangUp}}
	if n, _ := unix.Poll(state, 0); n <= 0 {
		return
	}
	if state[0].Revents&unix.POLLERR != 0 {
		c.abort()
	} else if state[0].Revents&pollHangUp != 0 {
		c.signalInputEnded()
	}
}

// progress follows a request that arrives in pieces.
type progress struct {
	received int  // bytes of it so far
	fresh    bool // the clock starts again at the next sweep
	mark     int  // received, when the clock started
	markedAt time.Time
}

func (p *progress) restart() { p.received, p.fresh = 0, true }

// checkProgress ends a connection whose request has stopped arriving.
func (c *conn) checkProgress(now time.Time) {
	if c.dispatching || c.closing || !c.parser.MidRequest() {
		return
	}
	p, awaited := &c.progress, c.parser.Awaited()
	gained := p.received - p.mark
	typed := max(p.received, awaited) <= typedSize && (awaited == 0 || gained > 0)
	if p.fresh || typed || gained >= max(minProgress, awaited/progressShare) {
		p.fresh, p.mark, p.markedAt = false, p.received, now
		return
	}
	timeout := c.server.limits.Load().RequestTimeout
	if c.granted > 0 && c.server.starved.Load() > 0 {
		timeout /= starvedHaste
	}
	if now.Sub(p.markedAt) > timeout {
		c.reply(protocol.AppendError(nil, 0, protocol.Unavailable.Errorf(
			"the rest of the request did not come within %s; connect and send it again", protocol.FormatDuration(timeout))))
		c.finish()
	}
}
