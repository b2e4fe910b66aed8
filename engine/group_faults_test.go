package engine_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// succeedUntilCut sends requests one by one, and counts those that succeed before the first failure.
func succeedUntilCut(t *testing.T, fsys *disktest.FS, arm func(), requests []string) (succeeded int) {
	config := conf.Default()
	config.Listen, config.HTTP = "127.0.0.1:0", conf.Off
	running, err := node.Start(t.Context(), config, node.Options{FS: fsys})
	if err != nil {
		t.Fatal(err)
	}
	defer running.Shutdown(context.Background()) //nolint:errcheck // the disk may be gone
	c := telnet.Dial(t, running.ListenAddr())
	defer c.Close()
	c.Play("> TOPIC CREATE t max_attempts=1\n+OK ...")
	fill(t, c, "t", 3)
	arm()
	for _, request := range requests {
		if reply := c.Ask(request); !strings.HasPrefix(reply[len(reply)-1], "+OK") {
			break
		}
		succeeded++
	}
	return succeeded
}

func TestAPowerCutAtEveryStepOfAGroupLosesNothing(t *testing.T) {
	const created, acked, condemned, redriven, ackedAgain = 1, 2, 3, 6, 8
	requests := []string{
		"PULL t g from=first max=2", "ACK t g 0 0", "NAK t g 0 1", "PULL t g wait=500ms", "ACK t g 0 2",
		"GROUP REDRIVE t g", "PULL t g", "ACK t g 65536 0",
	}
	for cut, wasCut := int64(1), true; wasCut; cut++ {
		fsys := disktest.New(uint64(cut))
		var changes atomic.Int64
		done := succeedUntilCut(t, fsys, func() {
			fsys.SetHook(func(op disktest.Op) error {
				if (op.Kind == disktest.Write || op.Kind == disktest.Sync || op.Kind == disktest.Rename) && changes.Add(1) == cut {
					fsys.PowerCut()
				}
				return nil
			})
		}, requests)
		wasCut = changes.Load() >= cut
		b, c := connect(t, onDisk(fsys.PowerCut()))
		if done >= condemned { // it must move though nobody asks for the group
			askUntil(t, c, "GET t.g.dead 0 0", "m1")
		}
		start := " from=first"
		if done >= created {
			start = "" // a group that was lost would now skip all
		}
		got := strings.Join(c.Ask("PULL t g"+start), "\n")
		if strings.Contains(got, "reason=unacked") { // behind a move
			got = strings.Join(c.Ask("PULL t g wait=1m"), "\n")
		}
		dead := strings.Join(c.Ask("GET t.g.dead 0 0"), "\n")
		for _, rule := range []struct {
			name        string
			must, never bool
			found       bool
		}{
			{"the first message", done < acked-1, done >= acked, strings.Contains(got, "MSG t 0 0")},
			{"the failed message", done < condemned-1, done >= condemned, strings.Contains(got, "MSG t 0 1")},
			{"the failed message or its dead letter", true, false, strings.Contains(got+dead, "m1") || done == condemned-1},
			{"a second dead letter", false, true, strings.Count(dead, "MSG") > 1},
			{"the redriven message", done >= redriven && done < ackedAgain-1, done < redriven-1 || done >= ackedAgain, strings.Contains(got, "MSG t 65536 0")},
		} {
			if rule.must && !rule.found || rule.never && rule.found {
				t.Fatalf("cut %d, after %d requests: %s came=%v\n%s\n%s", cut, done, rule.name, rule.found, got, dead)
			}
		}
		_ = c.Close()
		b.Stop()
	}
}

func TestGroupsGoOnWhenTheDiskIsFull(t *testing.T) {
	fsys := disktest.New(1)
	b, c := connect(t, onDisk(fsys))
	c.Play("> TOPIC CREATE t max_attempts=1\n+OK ...\n> PULL t g\n+OK ...")
	fill(t, c, "t", 3)
	free, _ := fsys.Free()
	fsys.SetCapacity(1<<40 - free + 64<<10)
	askUntil(t, c, "PUB big :"+strings.Repeat("x", 32<<10), "-ERR disk_full")
	askUntil(t, c, "PULL t g max=2", "m1")
	c.Play("> ACK t g 0 0\n+OK\n> NAK t g 0 1\n+OK\n> PULL t g wait=1m\nMSG t 0 2 ...\nm2\n+OK count=1\n> ACK t g 0 2\n+OK\n> PUB t :more\n-ERR disk_full ...")
	b.Restart()
	telnet.Dial(t, b.Addr).Play("> PULL t g\n+OK count=0\n> GET t.g.dead 0 0\nMSG ...\nm1")
}

// batchEnds returns a log's first segment, and where in it each batch ends.
func batchEnds(t *testing.T, b *imagotest.Broker, kind log.Kind) (path string, ends []int64) {
	t.Helper()
	topic, _ := b.Node.Broker().Topic("t")
	l, _ := topic.Log(kind, 0)
	var end int64
	if err := l.Each(0, l.Committed(), func(batch protocol.Batch) error {
		end += int64(len(batch))
		ends = append(ends, end)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return l.SegmentPath(0, ".log"), ends
}

func TestDamagedGroupRecordsRepeatMessagesAndSkipNone(t *testing.T) {
	// The log has the group's first record twice, and then one for each ack.
	for _, c := range []struct {
		damaged []int
		want    string
	}{
		{[]int{0}, "MSG t 0 3 ..."},
		{[]int{1}, "MSG t 0 3 ..."},
		{[]int{2}, "MSG t 0 1 ..."},
		{[]int{3}, "MSG t 0 2 ..."},
		{[]int{0, 1}, "MSG t 0 0 ..."},
	} {
		fsys := disktest.New(1)
		b, conn := connect(t, onDisk(fsys))
		fill(t, conn, "t", 1)
		conn.Ask("PULL t g mode=shared")
		fill(t, conn, "t", 3)
		conn.Ask("PULL t g")
		conn.Play("> ACK t g 0 1\n+OK\n> ACK t g 0 2\n+OK")
		path, ends := batchEnds(t, b, log.Groups)
		b.Stop()
		for _, i := range c.damaged {
			if err := fsys.FlipBit(path, ends[i]-1, 0); err != nil {
				t.Fatal(err)
			}
		}
		b.Restart()
		conn = telnet.Dial(t, b.Addr)
		askUntil(t, conn, "GROUP LIST", "+OK")
		if stats := conn.Ask("STATS")[0]; strings.Contains(stats, `"damaged":0`) {
			t.Errorf("the damage is not reported in %s", stats)
		}
		conn.Play("> PULL t g\n" + c.want)
	}
}

func TestGroupReportsDamagedMessagesAndGoesOn(t *testing.T) {
	fsys := disktest.New(1)
	b, c := connect(t, onDisk(fsys))
	fill(t, c, "t", 3)
	path, ends := batchEnds(t, b, log.Messages)
	b.Stop()
	if err := fsys.FlipBit(path, ends[1]-1, 0); err != nil {
		t.Fatal(err)
	}
	b.Restart()
	telnet.Dial(t, b.Addr).Play("> PULL t g from=first\nMSG t 0 0 ...\nm0\nMSG t 0 2 ...\nm2\n+OK count=2 skipped=0 damaged=1")
}

// openEngine gives a broker with no server, and its topic t.
func openEngine(t *testing.T, fsys disk.FS, now func() time.Time) (*engine.Broker, *engine.Term, *engine.Topic) {
	t.Helper()
	b, err := engine.Open(fsys, engine.Options{Store: log.Options{Now: now}},
		engine.Settings{MaxPayload: 1 << 20, MaxPartitions: 10, NewTopics: new(protocol.DefaultTopicSettings())})
	if err != nil {
		t.Fatal(err)
	}
	topic, _, err := b.OpenTopic(t.Context(), "t")
	if err != nil {
		t.Fatal(err)
	}
	term, _ := b.Term()
	return b, term, topic
}

func sure(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func storeMessages(t *testing.T, term *engine.Term, topic *engine.Topic, n int) {
	t.Helper()
	var builder protocol.Builder
	for range n {
		builder.Add(&protocol.Message{Key: []byte("k")})
	}
	sure(t, topic.Local()[0].Move(t.Context(), term, builder.Finish(protocol.Uncompressed)))
}

func joinGroup(t *testing.T, term *engine.Term, topic *engine.Topic, spec engine.GroupSpec) *engine.Member {
	t.Helper()
	g, _, err := term.OpenGroup(t.Context(), topic, "g", spec)
	sure(t, err)
	m, err := g.Join("", nil)
	sure(t, err)
	return m
}

func wantGrants(t *testing.T, m *engine.Member, want engine.Want, grants string) {
	t.Helper()
	haul, err := m.Take(t.Context(), want)
	got := ""
	for _, run := range haul.Runs {
		got += fmt.Sprint(run.Grants)
	}
	if err != nil || got != grants {
		t.Fatalf("took %q, want %q: %v", got, grants, err)
	}
}

func TestLeasesIgnoreTheWallClock(t *testing.T) {
	var jump atomic.Int64
	b, term, topic := openEngine(t, disktest.New(1), func() time.Time { return time.Now().Add(time.Duration(jump.Load())) })
	defer b.Close()
	storeMessages(t, term, topic, 1)
	m := joinGroup(t, term, topic, engine.GroupSpec{Policy: group.Policy{NoBackoff: true}})
	wantGrants(t, m, engine.Want{Max: 1, Lease: 30 * time.Minute}, "[{{0 1} 1}]")
	jump.Store(int64(time.Hour))
	wantGrants(t, m, engine.Want{Max: 1, Wait: 250 * time.Millisecond}, "")
	sure(t, m.Release(0, group.One(0)))
	wantGrants(t, m, engine.Want{Max: 1, Lease: 50 * time.Millisecond}, "[{{0 1} 1}]")
	jump.Store(int64(-time.Hour))
	wantGrants(t, m, engine.Want{Max: 1, Wait: time.Minute}, "[{{0 1} 2}]")
}

// Want.Match runs between the offer and the grant, with the group unlocked.
func TestAPauseOrAReleaseDuringAReadVoidsIt(t *testing.T) {
	b, term, topic := openEngine(t, disktest.New(1), nil)
	defer func() { sure(t, b.Close()) }()
	m := joinGroup(t, term, topic, engine.GroupSpec{Mode: group.Shared, Policy: group.Policy{IgnoreKeys: true}})
	storeMessages(t, term, topic, 1)
	during := func(steps ...func()) engine.Want {
		return engine.Want{Max: 10, MaxBytes: 100, Match: func(*protocol.Message) bool {
			if len(steps) > 0 {
				steps[0]()
				steps = steps[1:]
			}
			return true
		}}
	}
	wantGrants(t, m, during(func() { term.PauseDeliveries(true) }), "")
	term.PauseDeliveries(false)
	wantGrants(t, m, during(
		func() { storeMessages(t, term, topic, 1) },
		func() { sure(t, m.Release(0, group.One(0))) },
	), "[{{0 1} 1}]")
	wantGrants(t, m, during(), "[{{0 2} 1}]")
}

func TestPolicyOutlivesARestart(t *testing.T) {
	fsys := disktest.New(1)
	policy := group.Policy{MaxAttempts: 2, Discard: true, NoBackoff: true, IgnoreKeys: true, Config: "{}"}
	all := engine.Want{Max: 10, MaxBytes: 1 << 20}
	b, term, topic := openEngine(t, fsys, nil)
	storeMessages(t, term, topic, 5)
	m := joinGroup(t, term, topic, engine.GroupSpec{Mode: group.Shared, From: protocol.Position{Kind: protocol.AtOffset, Offset: 1}})
	sure(t, m.Group.SetPolicy(policy))
	wantGrants(t, m, all, "[{{1 5} 1}]")
	sure(t, m.Extend(0, group.One(2)), m.Nak(0, group.One(1), group.GiveUp), m.Nak(0, group.One(2), group.Backoff), m.Group.Sync(), b.Close())

	b, term, topic = openEngine(t, fsys, nil)
	defer b.Close()
	m = joinGroup(t, term, topic, engine.GroupSpec{})
	if got := m.Group.Definition().Policy; got != policy {
		t.Fatalf("the policy became %+v", got)
	}
	sure(t, m.Finish(0, group.One(3)))
	wantGrants(t, m, all, "[{{2 3} 2} {{4 5} 1}]")
	sure(t, m.Nak(0, group.One(2), 0), m.Ack(0, group.One(4)), m.Group.Sync())
	if report, _ := m.Group.Report(); report.Lag > 0 || len(b.Topics()) > 1 {
		t.Fatalf("a message was kept after its last attempt: %+v", report)
	}
}

func TestGroupLogStaysSmall(t *testing.T) {
	fsys := disktest.New(1)
	b, term, topic := openEngine(t, fsys, nil)
	storeMessages(t, term, topic, 3)
	_, _, err := term.OpenGroup(t.Context(), topic, "idle", engine.GroupSpec{From: protocol.Position{Kind: protocol.AtOffset, Offset: 2}})
	m := joinGroup(t, term, topic, engine.GroupSpec{})
	wantGrants(t, m, engine.Want{Max: 1}, "[{{0 1} 1}]")
	sure(t, err, m.Ack(0, group.One(0)))
	l, _ := topic.Log(log.Groups, 0)
	for l.Bounds().First < 200 {
		sure(t, m.Group.SetPolicy(group.Policy{Config: strings.Repeat("x", 16<<10)}))
		if bounds := l.Bounds(); bounds.Next > 2000 {
			t.Fatalf("the log keeps offsets %d to %d", bounds.First, bounds.Next)
		}
	}
	sure(t, b.Close())

	b, term, topic = openEngine(t, fsys.PowerCut(), nil)
	defer b.Close()
	for name, lag := range map[string]uint64{"g": 2, "idle": 1} {
		g, err := term.Group(t.Context(), topic, name)
		sure(t, err)
		if report, _ := g.Report(); report.Lag != lag {
			t.Errorf("%s has a lag of %d, want %d", name, report.Lag, lag)
		}
	}
}

func TestAThousandGroupsCostLittle(t *testing.T) {
	const groups = 1000
	b, c := connect(t, onDisk(disktest.New(1)))
	c.Play("> TOPIC CREATE t partitions=4\n+OK ...")
	usage := func() (heap int64, goroutines int) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc), runtime.NumGoroutine()
	}
	heap, goroutines := usage()
	conn, err := net.Dial("tcp", b.Addr)
	sure(t, err)
	defer conn.Close()
	replies := bufio.NewScanner(conn)
	each := func(request, reply string, between func()) {
		var requests strings.Builder
		for i := range groups {
			fmt.Fprintf(&requests, request+"\n", i+1)
		}
		_, _ = io.WriteString(conn, requests.String())
		between()
		for n := 0; n < groups; {
			if !replies.Scan() || strings.Contains(replies.Text(), "-ERR") {
				t.Fatalf("%s got %q", request, replies.Text())
			} else if strings.Contains(replies.Text(), reply) {
				n++
			}
		}
	}
	each("PULL t g%d lease=1h", "+OK", func() {})
	each("@%[1]d PULL t g%[1]d wait=1m", "count=1", func() { fill(t, c, "t partition=2", 1) })
	each("ACK t g%d 2 0", "+OK", func() {})
	await.Until(t, "idle groups to hold no goroutine", func() bool { return runtime.NumGoroutine() < goroutines+50 })
	if after, _ := usage(); after-heap > groups*16<<10 {
		t.Fatalf("each group takes %d bytes", (after-heap)/groups)
	}
}
