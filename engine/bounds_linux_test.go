package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest/process"
	"github.com/imagomq/imago/clients/imagotest/telnet"
)

// checkGrowth fails if load raises the broker's peak memory by more than it may.
func checkGrowth(t *testing.T, broker *process.Broker, load func()) {
	t.Helper()
	const most = 128 << 20
	before := peakResident(t, broker.PID())
	load()
	growth := peakResident(t, broker.PID()) - before
	if t.Logf("the broker grew by %d MiB", growth>>20); growth > most {
		t.Error("that is too much")
	}
}

func TestIdleConnectionsKeepNoRefusedPayload(t *testing.T) {
	broker := process.Start(t, process.Options{})
	request := "PUB bad/name 4000000\r\n" + strings.Repeat("x", 4_000_000) + "\r\n"
	checkGrowth(t, broker, func() {
		for range 40 {
			c := telnet.Dial(t, broker.Addr)
			c.Send(request)
			c.Expect("-ERR bad_name ...")
		}
	})
}

func TestTaggedRequestsThatWaitForTheClientHoldLittle(t *testing.T) {
	for _, request := range []string{"GET long 0 0 max=1000000", "GET long 0 0 bytes=1GiB tag=a format=batch", "TOPIC INFO wide"} {
		t.Run(request, func(t *testing.T) {
			broker := process.Start(t, process.Options{})
			c := telnet.Dial(t, broker.Addr)
			c.Play("> TOPIC CREATE wide partitions=10000\n+OK ...")
			for range 20 {
				c.Send(strings.Repeat("PUB long tag=a :"+strings.Repeat("x", 1000)+"\n", 100))
				for range 100 {
					c.Expect("+OK ...")
				}
			}
			checkGrowth(t, broker, func() {
				var requests strings.Builder
				for tag := 1; tag <= 600; tag++ {
					fmt.Fprintf(&requests, "@%d %s\n", tag, request)
				}
				c.Send(requests.String())
				buf := make([]byte, 1<<20)
				for read := 0; read < 150<<20; { // far enough for each to have had a turn, and not to have finished
					n, err := c.Read(buf)
					if read += n; err != nil {
						t.Fatal(err)
					}
				}
			})
			c.Close()
		})
	}
}
