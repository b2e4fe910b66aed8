package server

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

func TestPipelinedRepliesKeepTheirOrder(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		random := rand.New(rand.NewPCG(1, 2))
		var requests strings.Builder
		var want []string
		for i := range 3000 {
			text := strconv.Itoa(i)
			if random.IntN(100) == 0 {
				text += string(filler[:random.IntN(300_000)])
			}
			requests.WriteString(sized([]string{"echo", "echo", "later", "do", "settle"}[random.IntN(5)], []byte(text)))
			want = append(want, text)
		}
		c := f.connect()
		c.stream(requests.String(), 1)
		c.expect(want...)
	})
}

func TestSlotsFilledOutOfOrder(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		c.send("PUB hold :\nPING\nPUB hold :\nPUB hold :\nPING\n")
		conn, first, second, third := next(t, f.conns), next(t, f.slots), next(t, f.slots), next(t, f.slots)
		third.Fill([]byte("3\r\n"))
		conn.Push([]byte("pushed"), []byte("\r\n"))
		c.expect("pushed")
		first.Fill([]byte("1\r\n"))
		c.expect("1", "PONG")
		second.Fill([]byte("2\r\n"))
		c.expect("2", "3", "PONG")
		check(t, conn.Settle())
	})
}

func TestLongDoHoldsNoOutputBack(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		c.send("PING\nPUB hold :\nPUB wait :done\nPUB echo :next\n")
		c.expect("PONG")
		next(t, f.doing)
		next(t, f.slots).Fill([]byte("filled\r\n"))
		c.expect("filled", "waiting")
		next(t, f.conns).Reply([]byte("meanwhile\r\n"))
		c.expect("meanwhile")
		close(f.release)
		c.expect("done", "next")
	})
}

func TestReplyOfThousandsOfParts(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		parts := append(slices.Collect(slices.Chunk(filler, 1000)), nil, []byte("\r\n"))
		next(t, f.conns).Reply(parts...)
		c.expect(string(filler))
		if sizeOf(parts) != len(filler)+2 {
			t.Error("the caller's parts were changed")
		}
	})
}

func TestHalfCloseGetsEveryReply(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		conn := next(t, f.conns)
		conn.Go(func(ctx context.Context) {
			<-f.release
			conn.Reply(fmt.Appendf(nil, "worker %v\r\n", ctx.Err()))
		})
		c.send("PUB hold :\nPUB big :8000000\nPUB do :last\nPUB echo 5\ncut")
		c.halfClose()
		next(t, conn.InputEnded())
		next(t, f.slots).Fill([]byte("stored\r\n"))
		c.expect("stored", string(filler[:8000000]), "last")
		c.expect("-ERR syntax the input ended 3 bytes short of the payload and its line end, so nothing was stored")
		close(f.release)
		c.expect("worker <nil>")
		c.expectEnd()
	})
}

func TestByteAtATime(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		for _, b := range []byte("ping\r\nPUB echo 5\r\nhello\r\nPUB do :there\n") {
			c.send(string(b))
		}
		c.expect("PONG", "hello", "there")
	})
}

func TestSetGrammarAppliesToTheNextRequest(t *testing.T) {
	f := serve(t, listen(t), Options{})
	c := f.connect()
	c.send("PUB plain :switched\nPING\n")
	c.expect("switched")
	c.expectError(protocol.UnknownVerb, "PING")
}

func TestGoIsBounded(t *testing.T) {
	f := serve(t, listen(t), Options{})
	f.connect()
	conn := next(t, f.conns)
	started := 0
	for started <= protocol.MaxTagged && conn.Go(func(ctx context.Context) { <-ctx.Done() }) {
		started++
	}
	if started != protocol.MaxTagged {
		t.Errorf("%d ran at once, want %d", started, protocol.MaxTagged)
	}
	conn.Abort()
	await.Until(t, "the session is closed", func() bool { return f.open.Load() == 0 })
	if conn.Go(func(context.Context) {}) || conn.Settle() == nil || conn.WaitForRoom() == nil {
		t.Error("a closed connection still takes work")
	}
}

func TestRoundTripDoesNotAllocate(t *testing.T) {
	f := serve(t, listen(t), Options{})
	c := f.connect()
	request, reply := []byte("PING\r\n"), make([]byte, len(pong[0]))
	// The race detector makes pools drop a quarter of what they are given, which still rounds to 0.
	allocations := testing.AllocsPerRun(1000, func() {
		_, _ = c.Write(request)
		_, _ = c.Read(reply)
	})
	if allocations != 0 || string(reply) != "PONG\r\n" {
		t.Errorf("%v allocations for the reply %q", allocations, reply)
	}
}
