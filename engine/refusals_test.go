package engine_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk/disktest"
)

func TestAPublishToAPartitionThatWouldNotExistCreatesNoTopic(t *testing.T) {
	_, c := connect(t)
	c.Play(`
		> PUB t partition=1 :x
		-ERR no_partition there is no topic t, ...
		> GET t 0 0
		-ERR no_topic ...
		> PUB t partition=0 :x
		+OK partition=0 offset=0 created=true`)
}

func TestAPublishThatFailsAfterCreatingItsTopicSaysSo(t *testing.T) {
	fsys := disktest.New(1)
	_, c := connect(t, onDisk(fsys))
	var failed atomic.Bool
	fsys.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Sync && strings.HasPrefix(op.Path, "journal") && failed.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	c.Play("> PUB t :x\n-ERR storage ...(the topic was created)")
}

func TestATopicWhoseCreationFailedDoesNotAppearLater(t *testing.T) {
	fsys := disktest.New(1)
	b, c := connect(t, onDisk(fsys))
	var renamed atomic.Bool
	fsys.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Rename && strings.HasPrefix(op.Path, "topics/") {
			renamed.Store(true)
		} else if op.Kind == disktest.SyncDir && renamed.CompareAndSwap(true, false) {
			return syscall.EIO
		}
		return nil
	})
	c.Play("> TOPIC CREATE t\n-ERR storage ...")
	b.Restart()
	telnet.Dial(t, b.Addr).Play("> TOPIC LIST\n+OK count=0")
}

func TestTopicsCreatedAtOnceKeepToThePartitionLimit(t *testing.T) {
	b, c := connect(t, imagotest.WithConfig(func(c *conf.Config) { c.Limits.MaxPartitions = 100 }))
	var requests string
	for tag := 1; tag <= 100; tag++ {
		requests += fmt.Sprintf("@%d TOPIC CREATE t%d partitions=3\n", tag, tag)
	}
	c.Send(requests)
	for range 100 {
		c.Line()
	}
	if got := b.Node.Broker().Report().Partitions; got != 99 {
		t.Errorf("the broker has %d partitions, want 99", got)
	}
}

func TestARequestCutShortByAHalfCloseIsRefusedOnce(t *testing.T) {
	b, _ := connect(t)
	for input, want := range map[string]string{
		"PUB t :no newline":    "-ERR syntax the input ended within a line, which was not carried out; end each request with a newline\r\n",
		"@7 PUB t 5\nhello":    "@7 -ERR syntax the input ended 1 bytes short of the payload and its line end, so nothing was stored\r\n",
		"PUB t 9000000\nhello": "-ERR too_large the payload has 9000000 bytes, and the limit is 8388608\r\n",
		"PING\n  ":             "PONG\r\n",
		"QUIT\nPIN":            "+OK\r\n",
	} {
		c := telnet.Dial(t, b.Addr)
		c.Send(input)
		_ = c.CloseWrite()
		if got := c.Rest(); got != want {
			t.Errorf("%q got %q, want %q", input, got, want)
		}
	}
}

func TestAColdReadHoldsUpNeitherOthersNorItsOwnPublishes(t *testing.T) {
	fsys := disktest.New(1)
	b, c := connect(t, onDisk(fsys))
	c.Play("> PUB cold :old\n+OK ...")
	var first atomic.Bool
	reached, gate := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(gate) })
	defer release()
	fsys.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Map && first.CompareAndSwap(false, true) {
			close(reached)
			<-gate
		}
		return nil
	})
	c.Send("@1 GET cold 0 0 max=1\n")
	<-reached
	c.Play("> PUB cold :new\n+OK partition=0 offset=1\n> PING\nPONG")
	for i := range 8 { // enough to share an event loop with the reader
		telnet.Dial(t, b.Addr).Play(fmt.Sprintf("> PUB cold :x\n+OK ...\n> PUB warm :x\n+OK ...\n> GET warm 0 %d\nMSG ...\nx\n+OK count=1 ...", i))
	}
	release()
	c.Play("@1 MSG cold 0 0 ...\nold\n@1 +OK count=1 ...")
}
