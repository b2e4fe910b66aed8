package engine_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

func onDisk(fsys *disktest.FS) imagotest.Option {
	return func(_ *conf.Config, options *node.Options) { options.FS = fsys }
}

// mixedWorkload is in steps, each of which is pipelined.
func mixedWorkload() (steps [][]string) {
	steps = append(steps, []string{"TOPIC CREATE kept partitions=3 segment=4KiB"}, []string{"PUB doomed :x"})
	for round := range 4 {
		var step []string
		for i := range 6 {
			step = append(step, fmt.Sprintf("PUB kept key=k%d id=%d-%d :%d-%d %s", i, round, i, round, i, strings.Repeat("x", 700)))
		}
		steps = append(steps, step)
		if round == 1 {
			steps = append(steps, []string{"TOPIC DELETE doomed"}, []string{"TOPIC UPDATE kept partitions=4"})
		}
	}
	var large []string // enough for the partition to sync its own file
	for i := range 6 {
		large = append(large, fmt.Sprintf("PUB large :%d %s", i, strings.Repeat("y", 60_000)))
	}
	return append(steps, large[:1], large[1:])
}

// runUntilCut returns the reply to each request that succeeded before the disk went.
func runUntilCut(t *testing.T, fsys *disktest.FS) map[string]string {
	succeeded := map[string]string{}
	config := conf.Default()
	config.Listen, config.HTTP = "127.0.0.1:0", conf.Off
	running, err := node.Start(t.Context(), config, node.Options{FS: fsys})
	if err != nil {
		return succeeded
	}
	defer running.Shutdown(context.Background()) //nolint:errcheck // the disk may be gone
	conn, err := net.Dial("tcp", running.ListenAddr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	replies := bufio.NewScanner(conn)
	replies.Scan()
	for _, step := range mixedWorkload() {
		_, _ = io.WriteString(conn, strings.Join(step, "\n")+"\n")
		for _, request := range step {
			if !replies.Scan() {
				t.Fatalf("%.30s got no reply", request)
			}
			if strings.HasPrefix(replies.Text(), "+OK") {
				succeeded[request] = replies.Text()
			}
		}
	}
	return succeeded
}

func TestAPowerCutAtEveryWriteAndSyncLosesNothingAcknowledged(t *testing.T) {
	for cut, wasCut := int64(1), true; wasCut; cut++ {
		fsys := disktest.New(uint64(cut))
		var changes atomic.Int64
		fsys.SetHook(func(op disktest.Op) error {
			switch op.Kind {
			case disktest.Write, disktest.Sync, disktest.SyncDir, disktest.Rename, disktest.Remove:
				if changes.Add(1) == cut {
					fsys.PowerCut()
				}
			}
			return nil
		})
		succeeded := runUntilCut(t, fsys)
		if wasCut = changes.Load() >= cut; !wasCut && len(succeeded) != 34 {
			t.Fatalf("with no cut, %d requests succeeded", len(succeeded))
		}

		b := imagotest.Start(t, onDisk(fsys.PowerCut()))
		c := telnet.Dial(t, b.Addr)
		for request, reply := range succeeded {
			var topic string
			var partition, offset int
			_, _ = fmt.Sscanf(request+" ", "PUB %s ", &topic)
			if _, err := fmt.Sscanf(reply, "+OK partition=%d offset=%d", &partition, &offset); err != nil || topic == "doomed" {
				continue
			}
			_, payload, _ := strings.Cut(request, " :")
			if got := c.Ask(fmt.Sprintf("GET %s %d %d max=1", topic, partition, offset)); len(got) != 3 || got[1] != payload {
				t.Fatalf("cut %d: %.40s was answered %s, and now reads %.80q", cut, request, reply, got)
			}
			if topic == "kept" {
				c.Play("> " + request + "\n" + reply + " duplicate=true")
			}
		}
		if succeeded["TOPIC DELETE doomed"] != "" {
			c.Play("> GET doomed 0 0\n-ERR no_topic ...")
		}
		c.Play("> PUB after :x\n+OK partition=0 offset=0 created=true\n> STATS\nROW ...\"damaged\":0,...\n+OK")
		c.Close()
		b.Stop()
	}
}

func TestAFailedSyncAcknowledgesNothingAndTheBrokerRecovers(t *testing.T) {
	fsys := disktest.New(1)
	b, c := connect(t, onDisk(fsys))
	c.Play("> PUB t :before\n+OK ...")
	var failed atomic.Bool
	fsys.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Sync && failed.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	c.Play("> PUB t id=x :doubtful\n-ERR storage stored=maybe ...")
	await.Until(t, "the retry is stored once", func() bool { return strings.HasPrefix(c.Ask("PUB t id=x :doubtful")[0], "+OK partition=0 offset=1") })
	c.Play("> PUB t :after\n+OK partition=0 offset=2")

	survivor := fsys.PowerCut()
	_ = b.Node.Shutdown(t.Context())
	b.Restart(onDisk(survivor))
	telnet.Dial(t, b.Addr).Play("> GET t 0 0\nMSG ...\nbefore\nMSG ...\ndoubtful\nMSG ...\nafter\n+OK count=3 ...")
}

func TestAFullDiskRefusesPublishesUntilThereIsRoom(t *testing.T) {
	fsys := disktest.New(1)
	fsys.SetCapacity(32 << 20)
	_, c := connect(t, onDisk(fsys))
	c.Play("> TOPIC CREATE t segment=1MiB\n+OK ...")
	request, stored := "PUB t 500000\r\n"+strings.Repeat("x", 500_000), 0
	for ; strings.HasPrefix(c.Ask(request)[0], "+OK"); stored++ {
	}
	c.Play(fmt.Sprintf(`
		> %s
		-ERR disk_full the disk is full...
		> GET t 0 last
		+OK count=0 next=%d ...
		> TOPIC UPDATE t retention.bytes=2MiB
		+OK`, strings.ReplaceAll(request, "\r\n", "\n> "), stored))
	await.Until(t, "retention makes room", func() bool { return c.Ask(request)[0] == fmt.Sprintf("+OK partition=0 offset=%d", stored) })
}

func TestASlowDiskIsSharedAndSlowsNoReader(t *testing.T) {
	fsys := disktest.New(1)
	b, c := connect(t, onDisk(fsys))
	c.Play("> PUB t :first\n+OK ...")
	syncing, release := make(chan struct{}, 1000), make(chan struct{})
	fsys.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Sync && strings.HasPrefix(op.Path, "journal") {
			syncing <- struct{}{}
			<-release
		}
		return nil
	})
	var publishers []*telnet.Conn
	for range 50 {
		publishers = append(publishers, telnet.Dial(t, b.Addr))
		publishers[len(publishers)-1].Send("PUB t :waiting\n")
	}
	<-syncing
	await.Until(t, "all are appended", func() bool { return b.Node.Broker().Report().MessagesIn == 51 })
	c.Play("> GET t 0 0\nMSG ...\nfirst\n+OK count=1 next=1 end=1") // and nothing that is not yet synced
	before := b.Node.Broker().Report().Syncs
	close(release)
	for _, publisher := range publishers {
		publisher.Expect("+OK partition=0 ...")
	}
	if rounds := b.Node.Broker().Report().Syncs - before; rounds > 2 {
		t.Errorf("50 publishers took %d rounds", rounds)
	}
}

func TestACutConnectionStoresNothingPartial(t *testing.T) {
	b, c := connect(t)
	c.Send("PUB t :whole\nPUB t 10\nhalf")
	_ = c.CloseWrite()
	c.Expect("+OK partition=0 offset=0 ...")
	c.Rest()
	telnet.Dial(t, b.Addr).Play("> GET t 0 last\n+OK count=0 next=1 end=1")
}

func TestAClientThatVerifiesGetsNoDamageUnderAFreshChecksum(t *testing.T) {
	fsys := disktest.New(1)
	b, conn := connect(t, onDisk(fsys))
	conn.Play("> PUB t :zero\n+OK ...")
	conn.Send("PUB t :one\nPUB t :two\n")
	conn.Expect("+OK partition=0 offset=1")
	conn.Expect("+OK partition=0 offset=2")
	conn.Play("> PUB t :three\n+OK ...")
	client, err := imago.Dial(t.Context(), b.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	topic, err := client.Topic(t.Context(), "t")
	if err != nil {
		t.Fatal(err)
	}
	const inOne = 2*protocol.HeaderSize + len(" zero") + 1
	if err := fsys.FlipBit(fmt.Sprintf("topics/%v/0/%020d.log", topic.ID, 0), int64(inOne), 0); err != nil {
		t.Fatal(err)
	}

	reader, err := client.NewReader(t.Context(), "t", 0, imago.ReaderConfig{Drain: true})
	if err != nil {
		t.Fatal(err)
	}
	var story []string
	for record, err := range reader.All(t.Context()) {
		if gap, ok := errors.AsType[*imago.GapError](err); ok {
			story = append(story, fmt.Sprint(gap.From, gap.Next))
		} else if err != nil {
			t.Fatal(err)
		} else {
			story = append(story, string(record.Payload))
		}
	}
	stats, err := client.Stats(t.Context())
	if want := []string{"zero", "1 3", "three"}; !slices.Equal(story, want) || err != nil || stats.Damaged != 1 {
		t.Errorf("read %q, want %q; the broker met damage %d times (%v)", story, want, stats.Damaged, err)
	}
	for _, opened := range []string{"1 format=batch max=1", "2 format=batch", "1 format=batch where=true", "1"} {
		conn.Play("> GET t 0 " + opened + " verify=client\n-ERR corrupt next=3 ...")
	}
}
