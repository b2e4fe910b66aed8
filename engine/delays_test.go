package engine

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/engine/delay"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

const (
	delayDawn = 1_800_000_000_000
	delayYear = 365 * 24 * 3600 * 1000
)

// delayRig is a broker with one partition, and a clock that the test sets. A message's payload is its
// number in the order of publishing.
type delayRig struct {
	*Broker
	t       *testing.T
	p       *Partition
	clock   atomic.Int64
	dues    []int64 // by number
	cluster Cluster // for the next open
}

func newDelayRig(t *testing.T, fsys disk.FS, segment int64) *delayRig {
	r := &delayRig{t: t}
	r.clock.Store(delayDawn)
	r.open(fsys)
	t.Cleanup(func() { _ = r.Close() })
	topic, _, err := r.ChangeTopic(t.Context(), "t", func(d *protocol.Topic) error {
		d.Settings.Segment, d.Settings.Retention.Age = segment, 0
		return nil
	})
	r.check(err)
	r.p = topic.Local()[0]
	return r
}

// smallDelays makes a few messages enough to reach every part of a queue.
func smallDelays(t *testing.T) {
	delayLimits = delay.Limits{ChunkCount: 4, ChunkSize: 256, Round: 300, Carry: 800, Slack: 300}
	t.Cleanup(func() { delayLimits = delay.DefaultLimits })
}

func (r *delayRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *delayRig) open(fsys disk.FS) {
	r.t.Helper()
	store := log.Options{Now: func() time.Time { return time.UnixMilli(r.clock.Load()) }, Reserve: 4 << 10}
	if _, fake := fsys.(*disktest.FS); fake {
		store.JournalSize = 256 << 10
	}
	b, err := Open(fsys, Options{Store: store, Cluster: r.cluster}, Settings{MaxPayload: 1 << 20, MaxPartitions: 8})
	r.check(err)
	if r.Broker = b; r.p != nil {
		r.p = b.topicByName("t").Local()[0]
	}
}

func (r *delayRig) reopen(fsys disk.FS) {
	r.t.Helper()
	_ = r.Close() // the disk may have crashed
	r.open(fsys)
}

// publish stores one batch of messages that are due so long after dawn.
func (r *delayRig) publish(codec protocol.Codec, after ...int64) {
	r.t.Helper()
	var builder protocol.Builder
	for _, ms := range after {
		number := strconv.AppendInt(nil, int64(len(r.dues)), 10)
		builder.Add(&protocol.Message{Payload: number, Key: number, Due: protocol.Due(delayDawn + ms)})
		r.dues = append(r.dues, delayDawn+ms)
	}
	term, err := r.Term()
	r.check(err)
	in, err := r.p.intake(true)
	r.check(err)
	r.check(in.load(r.t.Context(), term))
	_, next, err := in.store(term, builder.Finish(codec))
	r.check(err)
	term.delays.stored(r.p)
	r.check(term.Wait(r.t.Context(), in.log, next))
}

func (r *delayRig) publishRandom(random *rand.Rand, batches int, within int64) {
	for range batches {
		after := make([]int64, 1+random.IntN(12))
		for i := range after {
			after[i] = 1 + random.Int64N(within)
		}
		r.publish(protocol.Codec(random.IntN(3)), after...)
	}
}

func (r *delayRig) setClock(afterDawn int64) {
	r.clock.Store(delayDawn + afterDawn)
	r.term.Load().delays.stored(r.p)
}

func (r *delayRig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// idle reports whether the queue has done all that it can at the present time.
func (r *delayRig) idle() bool {
	c, ok := r.term.Load().delays.couriers.Load(r.p)
	if !ok { // a term that begins with nothing waiting makes none
		bounds := r.delayedLog().Bounds()
		return bounds.First == bounds.Next
	}
	return c.(*courier).calls.Load() == 0
}

func (r *delayRig) awaitDelivered(count int) {
	r.t.Helper()
	r.await(fmt.Sprint(count, " are delivered"), func() bool { return r.p.Log.Committed() >= uint64(count) && r.idle() })
}

// delivered returns the numbers in the partition, and checks that none came early or changed.
func (r *delayRig) delivered() (numbers []int) {
	r.t.Helper()
	r.check(r.p.Log.Each(0, math.MaxUint64, func(b protocol.Batch) error {
		records, err := b.Records(new([]byte))
		for m := new(protocol.Message); records.Next(m); {
			number, _ := strconv.Atoi(string(m.Payload))
			if b.Time() < r.dues[number] || m.Due != 0 || string(m.Key) != string(m.Payload) {
				return fmt.Errorf("message %d, due at %d, came at %d as %+v", number, r.dues[number], b.Time(), m)
			}
			numbers = append(numbers, number)
		}
		return err
	}))
	return numbers
}

// due returns the numbers that are due by now, in the order of delivery, less those given.
func (r *delayRig) due(except []int) (numbers []int) {
	for number, due := range r.dues {
		if due <= r.clock.Load() && !slices.Contains(except, number) {
			numbers = append(numbers, number)
		}
	}
	slices.SortStableFunc(numbers, func(a, b int) int { return cmp.Compare(r.dues[a], r.dues[b]) })
	return numbers
}

func (r *delayRig) expect(want []int) {
	r.t.Helper()
	r.awaitDelivered(len(want))
	if got := r.delivered(); !slices.Equal(got, want) {
		r.t.Fatalf("delivered\n%v, want\n%v", got, want)
	}
}

func (r *delayRig) delayedLog() *log.Log {
	return r.store.Log(log.ID{Topic: r.p.Topic.ID, Kind: log.Delayed})
}

func TestDelaysFollowAModelThroughClockStepsAndRestarts(t *testing.T) {
	smallDelays(t)
	for seed := range uint64(6) {
		random, fsys := rand.New(rand.NewPCG(seed, 0)), disktest.New(seed)
		r := newDelayRig(t, fsys, protocol.MinSegment)
		r.publish(protocol.Uncompressed, delayYear)
		var want []int
		for step := range int64(120) {
			switch random.IntN(8) {
			case 0, 1:
				r.setClock(step - random.Int64N(30))
			case 2:
				fsys = fsys.PowerCut()
				r.reopen(fsys)
			default:
				r.publishRandom(random, 1, step+40) // some are in the past
			}
			want = append(want, r.due(want)...)
			r.expect(want)
		}
		r.setClock(delayYear)
		r.expect(append(want, r.due(want)...))
	}
}

func TestDelaysComeOnceWhicheverCallFails(t *testing.T) {
	smallDelays(t)
	for _, fault := range []string{"power cut", "kill", "I/O error"} {
		t.Run(fault, func(t *testing.T) {
			for step, struck := int64(1), true; struck; step++ {
				fsys := disktest.New(uint64(step))
				r := newDelayRig(t, fsys, protocol.MinSegment)
				// With no room among those that carry, all of the sorting is left for later.
				carrying := r.term.Load().delays.carrying
				for range maxCarrying {
					carrying <- struct{}{}
				}
				r.publishRandom(rand.New(rand.NewPCG(1, 0)), 10, 20)

				var calls atomic.Int64
				fsys.SetHook(func(op disktest.Op) error {
					if op.Kind != disktest.Write && op.Kind != disktest.Sync || calls.Add(1) != step {
						return nil
					}
					switch fault {
					case "power cut":
						fsys.PowerCut()
					case "kill":
						fsys.Kill()
					}
					return syscall.EIO
				})
				for range maxCarrying {
					<-carrying
				}
				for _, now := range []int64{8, 20} {
					r.setClock(now)
					r.await("delivery or the fault", func() bool {
						return calls.Load() >= step || r.p.Log.Committed() == uint64(len(r.due(nil))) && r.idle()
					})
				}
				if struck = calls.Load() >= step; fault != "I/O error" {
					r.await("the fault has struck", func() bool { _, err := fsys.Free(); return !struck || err != nil })
					r.reopen(fsys.PowerCut())
					r.setClock(20)
				}
				r.expect(r.due(nil))
				_ = r.Close()
			}
		})
	}
}

func TestDelaysComeOnceWhereverAMasterIsLost(t *testing.T) {
	// A delivery commits in the Delayed log, then the Schedule, then the partition. The first master
	// gets so many commits, and the next has or lacks what it wrote after them.
	kinds := []log.Kind{log.Delayed, log.Schedule, log.Messages}
	for commits, stalled := range kinds {
		for _, inherited := range []bool{true, false} {
			fsys := disktest.New(1)
			r := newDelayRig(t, fsys, protocol.MinSegment)
			r.publish(protocol.Uncompressed, 2, 1)
			r.cluster = standalone{}
			r.reopen(fsys)
			logOf := func(kind log.Kind) *log.Log { return r.store.Log(log.ID{Topic: r.p.Topic.ID, Kind: kind}) }
			lead := func(epoch uint32, committing []log.Kind) {
				for _, kind := range committing {
					logOf(kind).Commit(math.MaxUint64)
				}
				_, err := r.Lead(t.Context(), epoch)
				r.check(err)
			}
			r.clock.Store(delayDawn + 2)
			lead(1, kinds[:commits])
			r.await("the master waits for a commit", func() bool { return logOf(stalled).Bounds().Synced > 0 })
			r.Resign(errNotMaster)
			for _, later := range kinds[commits+1:] {
				if logOf(later).Bounds().Next > 0 {
					t.Fatalf("%s was written before %s was committed", logOf(later).ID(), logOf(stalled).ID())
				}
			}
			if !inherited && stalled != log.Delayed {
				r.check(r.Rewind(map[*log.Log]uint64{logOf(stalled): 0}))
			}
			lead(2, kinds)
			r.expect([]int{1, 0})
		}
	}
}

func TestOneLongDelayDoesNotPinTheLog(t *testing.T) {
	smallDelays(t)
	fsys := disktest.New(1)
	r := newDelayRig(t, fsys, protocol.MinSegment)
	r.publish(protocol.Uncompressed, delayYear, delayYear)
	for now := range int64(100) {
		r.publish(protocol.Uncompressed, slices.Repeat([]int64{now + 1}, 20)...)
		r.setClock(now + 1)
	}
	r.publish(protocol.Uncompressed, delayYear)
	r.expect(r.due(nil))
	r.await("the log's files are removed", func() bool {
		entries, err := fsys.List(r.delayedLog().Dir())
		r.check(err)
		size := int64(0)
		for _, entry := range entries {
			size += entry.Size
		}
		return size <= 2*protocol.MinSegment
	})
	if got := r.p.Topic.Report().Delayed; got != 3 {
		t.Errorf("%d are said to wait, want 3", got)
	}
	r.reopen(fsys.PowerCut())
	r.await("the queue sleeps", r.idle)
	r.clock.Store(delayDawn + delayYear) // and nothing wakes it
	r.expect(r.due(nil))
	r.await("the log is empty", func() bool { bounds := r.delayedLog().Bounds(); return bounds.First == bounds.Next })
}

func TestAFullDiskPostponesDelays(t *testing.T) {
	fsys := disktest.New(1)
	r := newDelayRig(t, fsys, protocol.MinSegment)
	r.publish(protocol.Uncompressed, 3, 1, 2)
	r.expect(nil)
	free, err := fsys.Free()
	r.check(err)
	fsys.SetCapacity(1<<40 - free)
	r.await("the disk is seen to be full", func() bool { return r.store.Admit(1) != nil })
	r.setClock(3)
	r.expect(nil)
	fsys.SetCapacity(1 << 40)
	r.expect([]int{1, 2, 0})
}

func TestDamagedDelaysAreReportedAndPassedOver(t *testing.T) {
	fsys := disktest.New(1)
	r := newDelayRig(t, fsys, protocol.MinSegment)
	r.publish(protocol.Uncompressed, 1)
	r.publish(protocol.Uncompressed, 3, 2)
	r.expect(nil)
	r.check(fsys.FlipBit(r.delayedLog().SegmentPath(0, ".log"), protocol.HeaderSize+1, 0))
	r.setClock(3)
	r.expect([]int{2, 1})
	if report := r.Report(); report.Damaged == 0 || r.p.Topic.Report().Delayed != 0 {
		t.Errorf("the broker reports %+v and %+v", report, r.p.Topic.Report())
	}
}

func TestADamagedScheduleRecordRepeatsNothing(t *testing.T) {
	for damaged, count := 0, 1; damaged < count; damaged++ {
		fsys := disktest.New(1)
		r := newDelayRig(t, fsys, protocol.MinSegment)
		r.publish(protocol.Uncompressed, 1, 2, 3)
		for now := range int64(2) {
			r.setClock(now + 1)
			r.expect(r.due(nil))
		}
		r.check(r.store.Sync())
		schedule := r.store.Log(log.ID{Topic: r.p.Topic.ID, Kind: log.Schedule})
		var ends []int64
		size := int64(0)
		r.check(schedule.Each(0, math.MaxUint64, func(b protocol.Batch) error {
			size += int64(len(b))
			ends = append(ends, size)
			return nil
		}))
		count = len(ends)
		r.check(r.Close())
		r.check(fsys.FlipBit(schedule.SegmentPath(0, ".log"), ends[damaged]-1, 0))
		r.open(fsys)
		r.setClock(3)
		r.expect([]int{0, 1, 2})
	}
}

func TestDeletingATopicEndsItsDelays(t *testing.T) {
	fsys := disktest.New(1)
	r := newDelayRig(t, fsys, protocol.MinSegment)
	r.publish(protocol.Uncompressed, 1, delayYear)
	r.setClock(1)
	r.check(r.DeleteTopic(t.Context(), "t"))
	r.await("the queue is gone", func() bool { _, ok := r.term.Load().delays.couriers.Load(r.p); return !ok })
	if topics, err := log.ListTopics(fsys); len(topics) > 0 || len(r.store.Logs()) > 0 {
		t.Errorf("left behind: %v, %v, %v", topics, r.store.Logs(), err)
	}
}

func TestSoakManyDelaysInBoundedMemory(t *testing.T) {
	count := 100_000
	if os.Getenv("IMAGO_SOAK") == "1" {
		count = 10_000_000
	}
	fsys, err := disk.OpenOS(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	r := newDelayRig(t, fsys, 256<<20)
	r.dues = make([]int64, 0, count)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var report strings.Builder
	empty, started := heap(), time.Now()
	settle := func(what string) {
		r.await(what, func() bool { return r.idle() && r.p.Topic.Report().Delayed == uint64(count) })
		took, grown := time.Since(started), heap()-empty
		if fmt.Fprintf(&report, "%s in %v, with %d KiB of heap; ", what, took, grown>>10); grown > 32<<20 {
			t.Error(report.String())
		}
		started = time.Now()
	}
	const day = 86_400_000
	random, after := rand.New(rand.NewPCG(1, 0)), make([]int64, 10_000)
	for range count / len(after) {
		for i := range after {
			after[i] = 1 + random.Int64N(day)
		}
		r.publish(protocol.Uncompressed, after...)
	}
	settle("stored")
	r.reopen(fsys)
	settle("reopened")
	r.setClock(day)
	r.awaitDelivered(count)
	t.Logf("%d messages: %sdelivered in %v", count, &report, time.Since(started))
	got := r.delivered()
	for i := 1; i < len(got); i++ {
		if a, b := got[i-1], got[i]; cmp.Or(cmp.Compare(r.dues[a], r.dues[b]), cmp.Compare(a, b)) >= 0 {
			t.Fatalf("message %d came before %d", a, b)
		}
	}
	if len(got) != count {
		t.Errorf("%d were delivered, want %d", len(got), count)
	}
}
