package log

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

func TestGroupCommitOnASlowDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const publishers, each, syncTime = 64, 5, 10 * time.Millisecond
		fsys := disktest.New(1)
		s := must(Open(fsys, Options{Reserve: 1 << 10}))
		writer, before := must(s.Begin(t.Context(), 1)), fsys.Counts().Syncs
		fsys.SetHook(func(op disktest.Op) error {
			if op.Kind == disktest.Sync {
				time.Sleep(syncTime)
			}
			return nil
		})
		var running sync.WaitGroup
		for p := range uint32(publishers) {
			running.Go(func() {
				l := s.Log(ID{Topic: 1, Partition: p})
				for offset := range uint64(each) {
					if err := errors.Join(writer.Append(l, stamped(offset)), writer.Wait(t.Context(), l, offset+1)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
		// Only the first round may leave some behind.
		if syncs := fsys.Counts().Syncs - before; syncs < each || syncs > each+1 {
			t.Errorf("%d publishes to %d logs took %d syncs", publishers*each, publishers, syncs)
		}
		fsys.SetHook(nil)
		check(t, s.Close())
	})
}

func TestPublishersThatDoNotComeBackAreSeldomWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const syncTime, gap = 2 * time.Millisecond, 200 * time.Microsecond
		const span = upkeepInterval - 100*time.Millisecond // upkeep would wait for a mutex, which stops the clock
		fsys := disktest.New(1)
		s := must(Open(fsys, Options{Reserve: 1 << 10}))
		writer, l := must(s.Begin(t.Context(), 1)), s.Log(orders)
		fsys.SetHook(func(op disktest.Op) error {
			if op.Kind == disktest.Sync {
				time.Sleep(syncTime)
			}
			return nil
		})
		for offset := range uint64(span / gap) {
			check(t, writer.Append(l, stamped(offset)))
			time.Sleep(gap)
		}
		if syncs, most := s.Stats().Syncs, uint64(span/syncTime); syncs < most*95/100 {
			t.Errorf("the disk had time for %d rounds, and did %d", most, syncs)
		}
		fsys.SetHook(nil)
		check(t, s.Close())
	})
}

func TestBatchModeThresholds(t *testing.T) {
	for name, policy := range map[string]SyncPolicy{
		"messages": {Batch: true, Messages: 5, Bytes: math.MaxInt64, Interval: time.Hour},
		"bytes":    {Batch: true, Messages: math.MaxInt, Bytes: 5 * batchSize, Interval: time.Hour},
		"interval": {Batch: true, Messages: math.MaxInt, Bytes: math.MaxInt64, Interval: 450 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := must(Open(disktest.New(1), Options{Sync: policy, Reserve: 1 << 10}))
				writer, l := must(s.Begin(t.Context(), 1)), s.Log(orders)
				for next := uint64(1); next <= 10; next++ {
					replied := make(chan error, 1)
					check(t, writer.Append(l, stamped(next-1)))
					writer.AwaitPublished(l, next, WaiterFunc(func(err error) { replied <- err }))
					synctest.Wait()
					if len(replied) != 1 {
						t.Fatalf("publish %d was not answered at once", next)
					}
					time.Sleep(100 * time.Millisecond)
					synctest.Wait()
					expectLog(t, l, span{0, next - next%5})
				}
				check(t, s.Close())
			})
		})
	}
}

func TestPublishersWaitForAStalledDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys, stalled := disktest.New(1), make(chan struct{})
		s := must(Open(fsys, Options{MaxPending: 5 * batchSize, Reserve: 1 << 10}))
		writer, l := must(s.Begin(t.Context(), 1)), s.Log(orders)
		fsys.SetHook(func(disktest.Op) error { <-stalled; return nil })
		for offset := uint64(0); !s.Busy(); offset++ {
			check(t, writer.Append(l, stamped(offset)))
		}
		room := make(chan error, 1)
		go func() { room <- s.WaitForRoom(t.Context()) }()
		if synctest.Wait(); len(room) > 0 {
			t.Error("there is room while the disk is stalled")
		}
		close(stalled)
		check(t, errors.Join(<-room, writer.Wait(t.Context(), l, 5), s.Close()))
	})
}

func TestEarlyRepliesSurviveAFailedRound(t *testing.T) {
	r := newRig(t, Options{Sync: SyncPolicy{Batch: true}})
	told := 0
	for _, id := range []ID{{Topic: 1}, {Topic: 2}} {
		r.writer.AwaitPublished(r.Log(id), r.append(id, nil).Next(), WaiterFunc(func(error) { told++ }))
	}
	r.disk.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Write {
			r.failNext(disktest.Write)
		}
		return nil
	})
	if err := r.Sync(); err == nil || told != 2 {
		t.Fatalf("the round gave %v, and answered %d of 2", err, told)
	}
}

// Everything runs at once with the real flusher and upkeep, through failed syncs, until the power goes.
func TestConcurrentUse(t *testing.T) {
	const logs, each = 4, 400
	fsys := disktest.New(1)
	options := Options{DirectSize: 3 * batchSize, JournalSize: 8 << 10, CheckpointBytes: 8 << 10, Reserve: 1 << 10, MaxFiles: 3, MaxMappings: 3, WideRound: 2}
	s := must(Open(fsys, options))
	var writer atomic.Pointer[Tenure]
	writer.Store(must(s.Begin(t.Context(), 1)))
	var acknowledged [logs]atomic.Uint64
	var publishers, others sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	repeat := func(step func()) {
		others.Go(func() {
			for ctx.Err() == nil {
				step()
			}
		})
	}

	for p := range uint32(logs) {
		l := s.Log(ID{Topic: 1, Partition: p})
		l.SetPolicy(Policy{SegmentSize: perSegment * batchSize})
		publishers.Go(func() {
			for acknowledged[p].Load() < each {
				w, next := writer.Load(), l.Bounds().Next
				for range 1 + next%5 {
					_ = w.Append(l, stamped(next)) // Wait fails too
					next++
				}
				if w.Wait(ctx, l, next) == nil {
					acknowledged[p].Store(next)
				}
			}
		})
		at := uint64(0)
		repeat(func() {
			err := errors.Join(l.Wait(ctx, at), eachMessage(l, at, func(offset uint64, payload []byte) {
				if at = offset + 1; string(payload) != string(payloadAt(offset)) {
					t.Errorf("offset %d has %q", offset, payload)
				}
			}))
			if err != nil && ctx.Err() == nil {
				t.Error(err)
			}
			l.Trim(at - min(at, 30))
		})
	}
	repeat(func() {
		if w := writer.Load(); w.Err() != nil {
			if w, err := s.Begin(ctx, 1); err == nil {
				writer.Store(w)
			}
		}
		_ = s.upkeep(true) // it fails when a sync does
	})
	var syncs atomic.Int64
	fsys.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Sync && syncs.Add(1)%97 == 0 {
			return syscall.EIO
		}
		return nil
	})

	publishers.Wait()
	stop()
	others.Wait()
	after := fsys.PowerCut()
	_ = s.Close() // its disk is gone
	s = must(Open(after, options))
	for p := range uint32(logs) {
		l := s.Log(ID{Topic: 1, Partition: p})
		expectLog(t, l, span{l.Bounds().First, acknowledged[p].Load()})
	}
	check(t, s.Close())
}

func TestLargeBatchIsNotCopied(t *testing.T) {
	r := newRig(t, Options{})
	b := r.append(orders, make([]byte, protocol.MaxReused))
	if kept := r.Log(orders).pending.list[0]; &kept[0] != &b[0] {
		t.Error("the batch was copied")
	}
	r.fill(orders, 1)
	r.start(r.disk.PowerCut())
	r.expectSegments(segmentFile{0, int64(len(b))}, segmentFile{1, batchSize})
	r.expectFindings(0)
}

func TestALoopTakesTurnsOnlyWhileTheDiskIsQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := disktest.New(1)
		s := must(Open(fsys, Options{Reserve: 1 << 10}))
		writer, l := must(s.Begin(t.Context(), 1)), s.Log(orders)
		var answered atomic.Int32
		appendCrowd := func() {
			for range crowd {
				b := stamped(l.Bounds().Next)
				check(t, writer.Append(l, b))
				writer.Await(l, b.Next(), WaiterFunc(func(error) { answered.Add(1) }))
			}
			synctest.Wait()
		}
		if synctest.Wait(); s.BeginTurn() {
			t.Fatal("an idle store takes turns")
		}
		s.turns.gathering.Store(true)
		appendCrowd()
		s.EndTurn()

		if !s.BeginTurn() {
			t.Fatal("a brisk round led to no turn")
		}
		if appendCrowd(); answered.Load() != crowd {
			t.Fatal("a round began in the loop's turn")
		}
		if s.EndTurn(); answered.Load() != 2*crowd {
			t.Fatal("the turn ended before its round")
		}

		unstall := make(chan struct{})
		fsys.SetHook(func(disktest.Op) error { <-unstall; return nil })
		s.BeginTurn()
		appendCrowd()
		if s.EndTurn(); s.BeginTurn() {
			t.Error("the loop would wait for a stalled disk again")
		}
		close(unstall)
		if synctest.Wait(); answered.Load() != 3*crowd {
			t.Error("the stalled round was not answered")
		}
		check(t, s.Close())
	})
}
