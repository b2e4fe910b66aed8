package server

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

func TestClientThatDoesNotReadIsPaused(t *testing.T) {
	overBoth(t, Limits{}, neverReading)
}

func TestBacklogWithoutASpareDescriptor(t *testing.T) {
	t.Parallel()
	f := serve(t, listen(t), Options{})
	check(t, f.server.writers.Acquire(t.Context(), int64(f.server.descriptors.writers)))
	neverReading(t, f)
}

func neverReading(t *testing.T, f *fixture) {
	const count, size = 300, 100_000
	c := f.connect()
	conn := next(t, f.conns).(*conn)
	c.stream(sized("echo", filler[:size]), count)
	await.Until(t, "reading is paused", func() bool { return conn.crowded.Load() && paused(conn)() })
	if unsent, held := conn.Unsent(), f.server.queued.Load(); unsent > maxUnsent+size+2 || held > 6<<20 {
		t.Errorf("%d bytes are unsent and %d held", unsent, held)
	}
	other := f.connect()
	other.send("PING\n")
	other.expect("PONG")
	c.expect(slices.Repeat([]string{string(filler[:size])}, count)...)
	check(t, conn.WaitForRoom())
}

func TestPublisherFasterThanItsHandler(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		const count, size = 100, 256 << 10
		c := f.connect()
		conn := next(t, f.conns).(*conn)
		c.stream(sized("hold", filler[:size])+sized("sum", filler[1:1000]), count)
		await.Until(t, "reading is paused", func() bool { return conn.crowded.Load() && paused(conn)() })
		if taken := len(f.slots); taken > maxReserved/size {
			t.Errorf("%d payloads were taken, which is over the bound", taken)
		}
		for i := range count {
			next(t, f.slots).Fill(fmt.Appendf(nil, "%d\r\n", i))
			c.expect(strconv.Itoa(i), fmt.Sprint(protocol.Checksum(filler[1:1000])))
		}
	})
}

func TestRepliesBehindASlotCount(t *testing.T) {
	t.Parallel()
	f := serve(t, listen(t), Options{})
	c := f.connect()
	conn := next(t, f.conns).(*conn)
	c.send("PUB hold :\n" + strings.Repeat("PUB big :1048576\n", 40))
	await.Until(t, "requests wait", is(conn, func() bool { return conn.taken > 0 }))
	if unsent := conn.Unsent(); unsent > maxReserved+1<<20 {
		t.Errorf("%d bytes wait behind the slot", unsent)
	}
	next(t, f.slots).Fill(nil)
	_, err := io.CopyN(io.Discard, c.in, 40*(1<<20+2))
	check(t, err)
}

func TestLittleInputKeepsNoLargeBuffer(t *testing.T) {
	var c conn
	c.server, c.queue = new(Server), &buffer{make([]byte, 0, protocol.MaxReused)}
	if c.enqueue([]byte("PING\n")); string(c.queue.data) != "PING\n" || cap(c.queue.data) > gatherSize {
		t.Errorf("%q is kept in %d bytes", c.queue.data, cap(c.queue.data))
	}
}

func TestStalledReadersAreCutOnlyWhenMemoryIsShort(t *testing.T) {
	t.Parallel()
	f := serve(t, listen(t), Options{})
	stalled, idle := f.connect(), f.connect()
	conn := next(t, f.conns).(*conn)
	stalled.send(strings.Repeat("PUB big :8000000\n", 5))
	await.Until(t, "output is stuck", conn.crowded.Load)
	f.pass(time.Hour)
	check(t, conn.ctx.Err())

	f.server.queued.Add(maxQueued)
	defer f.server.queued.Add(-maxQueued)
	await.Until(t, "the client is cut", func() bool {
		f.pass(time.Hour)
		return f.server.Connections() == 1
	})
	idle.send(sized("echo", filler[:200_000]) + "PING\n")
	idle.expect(string(filler[:200_000]), "PONG")
}

func TestLargePayloadsShareTheirRoom(t *testing.T) {
	overBoth(t, Limits{MaxPayload: protocol.MaxPayload, RequestTimeout: time.Hour}, func(t *testing.T, f *fixture) {
		const size = 3 << 20
		check(t, f.server.payloads.Acquire(t.Context(), maxArriving-size))
		defer f.server.payloads.Release(maxArriving - size)
		hog, waiter, small := f.connect(), f.connect(), f.connect()
		hog.send(sized("sum", filler[:size])[:2<<20])
		holder := next(t, f.conns).(*conn)
		await.Until(t, "the room is taken", is(holder, func() bool { return !holder.dispatching && holder.progress.received == 2<<20 }))
		waiter.stream(sized("do", filler[:size]), 1)
		await.Until(t, "the second payload waits", func() bool { return f.server.starved.Load() == 1 })
		small.send("PUB echo :served\n")
		small.expect("served")

		f.pass(10 * time.Minute)
		hog.expectError(protocol.Unavailable, "6m")
		waiter.expect(string(filler[:size]))
	})
}

func TestPayloadLargerThanTheRoomIsAdmitted(t *testing.T) {
	c := &conn{server: serve(t, listen(t), Options{}).server}
	c.parser = protocol.Parser{Grammar: protocol.Requests, MaxPayload: protocol.MaxPayload}
	c.parser.Next(fmt.Appendf(nil, "PUB t %d\n", protocol.MaxPayload))
	if !c.mayParse() || c.granted != maxArriving {
		t.Errorf("it was granted %d bytes, want all the room", c.granted)
	}
	c.releasePayload()
}

func TestHalfSentRequestTimesOut(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		f.server.SetLimits(Limits{RequestTimeout: time.Hour})
		begin := func(text string) *client {
			c := f.connect()
			conn := next(t, f.conns).(*conn)
			c.send(text)
			await.Until(t, "it is read", is(conn, func() bool { return !conn.dispatching && conn.progress.received == len(text) }))
			return c
		}
		idle, typing := begin(""), begin("PUB echo :slo")
		payload, longLine := begin("PUB echo 5\nhe"), begin("PUB echo :"+string(filler[:2*typedSize]))
		f.pass(2 * time.Hour)
		for _, c := range []*client{payload, longLine} {
			c.expectError(protocol.Unavailable, "within 1h")
			c.expectEnd()
		}
		idle.send("PING\n")
		idle.expect("PONG")
		typing.send("wly\n")
		typing.expect("slowly")
	})
}

func TestWhatCountsAsProgress(t *testing.T) {
	for _, test := range []struct {
		size, step int
		dropped    bool
	}{{100, 1, false}, {100_000, 1, true}, {100_000, minProgress, false}, {8 << 20, minProgress, true}, {8 << 20, 128 << 10, false}} {
		f := serve(t, listen(t), Options{Limits: Limits{RequestTimeout: time.Hour}})
		c := f.connect()
		conn := next(t, f.conns).(*conn)
		sent, now := 0, time.Now()
		for _, text := range []string{fmt.Sprintf("PUB sum %d\n", test.size), string(filler[:test.step])} {
			c.send(text)
			sent += len(text)
			await.Until(t, "it is read", is(conn, func() bool { return !conn.dispatching && conn.progress.received == sent }))
			// The server's own sweeps may have seen the progress first, so the time passed starts over.
			conn.mu.Lock()
			conn.progress.fresh, conn.progress.mark, conn.progress.markedAt = sent == len(text), sent-len(text), now
			conn.checkProgress(now.Add(2 * time.Hour))
			conn.unlock()
		}
		if conn.finishing.Load() != test.dropped {
			t.Errorf("%d of %d bytes in a timeout: want dropped=%v", test.step, test.size, test.dropped)
		}
	}
}

func TestNoTimeoutWhileTheServerIsNotReading(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		c.send("PUB wait :done\nPUB echo 5\nhe")
		next(t, f.doing)
		f.pass(time.Hour)
		c.send("llo\n")
		close(f.release)
		c.expect("waiting", "done", "hello")
	})
}

func TestLimitsAndTheirReload(t *testing.T) {
	t.Parallel()
	f := serve(t, listen(t), Options{Limits: Limits{MaxConnections: 1, MaxPayload: 4}})
	first, second := f.connect(), f.dial()
	second.send("PING\n")
	second.expectError(protocol.Unavailable, "limit of 1 connections")
	second.expectEnd()
	first.send("PUB echo 5\nPING\n\n")
	first.expectError(protocol.TooLarge, "limit is 4")

	f.server.SetLimits(Limits{MaxConnections: 1 << 30})
	f.connect()
	first.send("PUB echo 5\nhello\n")
	first.expect("hello")
	if got := f.server.limits.Load().MaxConnections; got != f.server.descriptors.connections || !strings.Contains(f.logged.String(), "ulimit") {
		t.Errorf("the limit is %d, and the log says %q", got, f.logged.String())
	}
}
