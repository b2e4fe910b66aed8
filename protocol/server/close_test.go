package server

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

func TestDrainAnswersWhatWasTaken(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		idle, c := f.connect(), f.connect()
		c.send("PUB hold :\nPUB big :700000\nPUB wait :cancelled\n")
		next(t, f.doing)
		done := make(chan error)
		go func() { done <- f.server.Shutdown(context.Background()) }()
		idle.expectEnd()

		// The client sends on while its replies are unread, which would turn a plain close into a reset.
		next(t, f.conns)
		conn := next(t, f.conns).(*conn)
		next(t, conn.InputEnded())
		c.stream(strings.Repeat("PING\n", 1000), 2000)
		next(t, f.slots).Fill([]byte("stored\r\n"))
		await.Until(t, "the sessions are closed", func() bool { return f.open.Load() == 0 })
		c.expect("stored", string(filler[:700000]), "waiting", "cancelled")
		c.expectEnd()
		check(t, next(t, done))
	})
}

func TestShutdownAbortsWhenItsContextEnds(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		f.connect().send("PUB hold :\n")
		slot := next(t, f.slots)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := f.server.Shutdown(ctx); !errors.Is(err, context.Canceled) || f.open.Load() != 0 {
			t.Errorf("got %v with %d sessions open", err, f.open.Load())
		}
		slot.Fill([]byte("too late\r\n"))
	})
}

func TestQuitAndLostFraming(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		c.send("PUB later :first\nQUIT\nPING\n")
		c.expect("first")
		c.expectEnd()

		c = f.connect()
		c.send(string(filler[:2<<20]))
		c.expectError(protocol.TooLarge, "line")
		c.expectEnd()
	})
}

func TestCloseIsNoticedDuringDo(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		c := f.connect()
		c.send("PUB wait :\n")
		ctx := next(t, f.doing)
		c.halfClose()
		next(t, next(t, f.conns).InputEnded())
		check(t, ctx.Err())
		c.reset()
		next(t, ctx.Done())

		c = f.connect()
		c.send("PUB wait :\n")
		ctx = next(t, f.doing)
		c.stream(strings.Repeat("PING\n", 1000), 10_000)
		await.Until(t, "reading is paused", paused(next(t, f.conns).(*conn)))
		c.reset()
		next(t, ctx.Done())
		await.Until(t, "both have gone", func() bool { return f.server.Connections() == 0 })
	})
}

func TestPanicCostsOneConnection(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		bystander := f.connect()
		for topic, logged := range map[string]string{"panic": "in Try", "do-panic": "in Do", "go-panic": "in Go"} {
			c := f.connect()
			c.send("PUB " + topic + " :\n")
			if rest, err := io.ReadAll(c.in); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: got %q and %v, want a close", topic, rest, err)
			}
			if !strings.Contains(f.logged.String(), logged) {
				t.Errorf("the panic %s is not logged", logged)
			}
		}
		bystander.send("PING\n")
		bystander.expect("PONG")
	})
}

// faultyBytes returns a mapping that lies past the end of its file.
func faultyBytes(t *testing.T) []byte {
	file, err := os.Create(filepath.Join(t.TempDir(), "empty"))
	check(t, err)
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, 1<<20, unix.PROT_READ, unix.MAP_SHARED)
	check(t, err)
	t.Cleanup(func() { _ = unix.Munmap(mapped) })
	return mapped
}

func TestFaultInAReplyNeverLeavesHalfOfIt(t *testing.T) {
	overBoth(t, Limits{}, func(t *testing.T, f *fixture) {
		for _, size := range []int{100, 1 << 20} {
			c, conn := f.connect(), next(t, f.conns)
			func() {
				defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
				defer func() {
					if recover() == nil {
						t.Error("the caller did not hear of the fault")
					}
				}()
				conn.Reply(filler[:size], faultyBytes(t)[:size])
			}()
			conn.Reply([]byte("!"))
			conn.Finish()
			got, _ := io.ReadAll(c.in)
			if torn := len(got) > 1 && !strings.Contains(string(got), "!"); string(got) != "!" && !torn {
				t.Errorf("size %d: got %d bytes, want the next reply alone or a cut connection", size, len(got))
			}
		}
	})
}

// exhaustedListener is out of descriptors at first.
type exhaustedListener struct {
	net.Listener
	failures int
}

func (l *exhaustedListener) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, os.NewSyscallError("accept", unix.EMFILE)
	}
	return l.Listener.Accept()
}

func TestAcceptOutlastsAShortageOfDescriptors(t *testing.T) {
	t.Parallel()
	f := serve(t, &exhaustedListener{listen(t), 3}, Options{})
	f.connect()
	if !strings.Contains(f.logged.String(), "too many open files") {
		t.Errorf("the log says %q", f.logged.String())
	}
}
