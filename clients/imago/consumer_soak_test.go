package imago_test

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

func TestSoakMembersComeAndGo(t *testing.T) {
	rounds := 100
	if os.Getenv("IMAGO_SOAK") == "1" {
		rounds = 2000
	}
	for _, mode := range []imago.Mode{imago.Ordered, imago.Shared} {
		t.Run(string(mode), func(t *testing.T) { churn(t, mode, rounds) })
	}
}

// churn takes a group from 2 members to 4 to 1 and back, under load, and checks that each key's messages
// are handled once, in order and never at the same time.
func churn(t *testing.T, mode imago.Mode, rounds int) {
	const keys, ahead = 64, 200
	client, p := open(t, 4, imago.ProducerConfig{})
	var sent, handled atomic.Int64
	var due [keys]atomic.Int64
	handle := func(_ context.Context, d *imago.Delivery) error {
		n, _ := strconv.ParseInt(string(d.Payload), 10, 64)
		if !due[n%keys].CompareAndSwap(n/keys, -1) {
			t.Errorf("message %d came out of its turn", n)
		}
		runtime.Gosched()
		due[n%keys].Store(n/keys + 1)
		handled.Add(1)
		return nil
	}
	var members []func()
	resize := func(n int) {
		for len(members) < n {
			members = append(members, start(t, join(t, client, imago.ConsumerConfig{Mode: mode, Concurrency: 2}), handle))
		}
		for ; len(members) > n; members = members[1:] {
			members[0]()
		}
	}
	load, endLoad := context.WithCancel(t.Context())
	var loading sync.WaitGroup
	defer loading.Wait()
	defer endLoad()
	loading.Go(func() {
		for load.Err() == nil {
			if n := sent.Load(); n-handled.Load() > ahead {
				time.Sleep(time.Millisecond) // so that the backlog stays small
			} else if err := p.Send(t.Context(), keyed(strconv.FormatInt(n%keys, 10), strconv.FormatInt(n, 10)), nil); err == nil {
				sent.Add(1)
			}
		}
	})
	for range rounds {
		for _, n := range []int{2, 4, 1} {
			resize(n)
			before := handled.Load()
			await.Until(t, "progress", func() bool { return handled.Load() > before+10 })
		}
	}
	endLoad()
	loading.Wait()
	must(t, p.Flush(t.Context()))
	awaitGroup(t, client, func(r protocol.GroupReport) bool { return r.Lag == 0 })
	if resize(0); handled.Load() != sent.Load() {
		t.Fatalf("handled %d of %d", handled.Load(), sent.Load())
	}
}
