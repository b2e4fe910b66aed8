package nats_test

import (
	"bufio"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
)

func TestStoringAndFetchingAllocateByTheBatch(t *testing.T) {
	const count = 20_000
	c := dial(t, imagotest.Start(t), "me")
	c.ask("$JS.API.STREAM.CREATE.S", `{"subjects":["s.*"]}`, created)
	c.createConsumer("S", `,"max_ack_pending":-1`, created)
	var publishes, acks strings.Builder
	for i := range count {
		fmt.Fprintf(&publishes, "PUB s.%d %s 5\r\nhello\r\n", i, c.inbox)
		fmt.Fprintf(&acks, "PUB $JS.ACK.S.c.1.%d.1.0.0 4\r\n+ACK\r\n", i+1)
	}
	in := bufio.NewReader(c)
	for _, step := range []struct {
		name, requests string
		lines          int
	}{
		{"publishing", publishes.String(), 2 * count},
		{"fetching", fmt.Sprintf("PUB $JS.API.CONSUMER.MSG.NEXT.S.c %s 5\r\n%d\r\n", c.inbox, count), 2 * count},
		{"acknowledging", acks.String() + "PING\r\n", 1},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		go c.Write([]byte(step.requests)) //nolint:errcheck // if it fails, so does the read
		for range step.lines {
			if _, err := in.ReadSlice('\n'); err != nil {
				t.Fatal(err)
			}
		}
		if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs > count/4 {
			t.Errorf("%s %d messages took %d allocations", step.name, count, after.Mallocs-before.Mallocs)
		}
	}
	c.ask("$JS.API.CONSUMER.INFO.S.c", "", fmt.Sprintf(`..."ack_floor":{"consumer_seq":%d,...`, count))
}
