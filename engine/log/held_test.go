package log

import (
	"errors"
	"testing"
	"time"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

const wide = 8

func newWideRig(t *testing.T, options Options) *rig {
	r := newRig(t, options)
	r.policy.SegmentSize = 1 << 20
	return r
}

// fillWide stores n messages in each of several logs, in rounds that touch them all, a second apart.
func (r *rig) fillWide(n int) {
	r.t.Helper()
	for range n {
		for partition := range uint32(wide) {
			id := ID{Topic: orders.Topic, Partition: partition}
			r.append(id, payloadAt(r.Log(id).Bounds().Next))
		}
		check(r.t, r.Sync())
		r.now = r.now.Add(time.Second)
	}
}

func (r *rig) expectWide(n uint64) {
	r.t.Helper()
	for partition := range uint32(wide) {
		r.expect(ID{Topic: orders.Topic, Partition: partition}, span{0, n})
	}
}

func (r *rig) inFile() int { return len(must(disk.ReadFile(r.disk, r.segmentPath(0)))) / batchSize }

func TestWideRoundsWriteSegmentsSeldomAndReadersCannotTell(t *testing.T) {
	r := newWideRig(t, Options{DirectSize: 20 * batchSize})
	for stored := 1; stored <= 25; stored++ {
		r.fillWide(1)
		if got, want := r.inFile(), stored/10*10; got != want {
			t.Fatalf("the file has %d of %d messages, want %d", got, stored, want)
		}
		r.expectWide(uint64(stored))
		for offset := range stored + 1 {
			if got := must(r.Log(orders).OffsetAt(dawn.Add(time.Duration(offset) * time.Second).UnixMilli())); got != uint64(offset) {
				t.Fatalf("of %d messages, the one stored at second %d is said to be %d", stored, offset, got)
			}
		}
	}
	check(t, r.Checkpoint())
	if r.inFile() != 25 || r.held.Load() != 0 || cap(r.Log(orders).held.bytes) != 0 {
		t.Fatalf("a checkpoint left %d messages in the file and %d bytes held", r.inFile(), r.held.Load())
	}
}

func TestARunThatWasReadFromMemoryOutlastsItsWrite(t *testing.T) {
	r := newWideRig(t, Options{DirectSize: 8 * batchSize})
	r.fillWide(3)
	check(t, r.Log(orders).Read(0, 3, 1<<20, func(run Run) error {
		r.fillWide(3)
		if first, _ := run.Cut(); first.Offset() != 0 {
			t.Errorf("the run now begins at offset %d", first.Offset())
		}
		return nil
	}))
}

func TestWhatIsHeldSurvivesEveryWayOfStopping(t *testing.T) {
	for name, stop := range map[string]func(*rig) *disktest.FS{
		"a kill":      func(r *rig) *disktest.FS { return r.disk.Kill() },
		"a power cut": func(r *rig) *disktest.FS { return r.disk.PowerCut() },
		"a backup": func(r *rig) *disktest.FS {
			restored := disktest.New(2)
			check(t, r.Backup(t.Context(), copyTo(restored)))
			return restored
		},
	} {
		r := newWideRig(t, Options{})
		if r.fillWide(5); r.inFile() != 0 {
			t.Fatalf("nothing is held before %s", name)
		}
		r.start(stop(r))
		r.expectWide(5)
	}
}

func TestWhatIsHeldFindsRoomOnADiskThatAnotherProgramFills(t *testing.T) {
	r := newWideRig(t, Options{})
	const n = 100 // many times the reserve
	r.fillWide(n)
	r.disk.SetCapacity(plenty - must(r.disk.Free()))
	if err := r.Checkpoint(); err == nil || !errors.Is(r.failed(), protocol.DiskFull) {
		t.Fatalf("a checkpoint on a full disk gave %v", err)
	}
	r.expectWide(n)
	check(t, r.recover())
	if r.expectWide(n); r.inFile() != n {
		t.Fatalf("the file has %d messages", r.inFile())
	}
}

func TestAReserveThatCannotGrowStillCoversWhatIsHeld(t *testing.T) {
	r := newWideRig(t, Options{})
	const n = 100
	r.fillWide(n)
	capacity := int64(plenty)
	fillDisk := func() {
		capacity -= must(r.disk.Free())
		r.disk.SetCapacity(capacity)
	}
	fillDisk()
	if r.space.Cover(1 << 20) {
		t.Fatal("the reserve grew on a full disk")
	}
	fillDisk()
	if err := r.Checkpoint(); err == nil {
		t.Fatal("a checkpoint found room on a full disk")
	}
	check(t, r.recover())
	r.expectWide(n)
}

func TestNothingIsHeldWithoutRoomOrForAnEarlyReply(t *testing.T) {
	for name, options := range map[string]Options{
		"past the bound": {MaxHeld: 1},
		"in batch mode":  {Sync: SyncPolicy{Batch: true, Messages: 1000, Bytes: 1 << 20, Interval: time.Hour}},
	} {
		r := newWideRig(t, options)
		if r.fillWide(2); r.inFile() != 2 {
			t.Errorf("messages are held %s", name)
		}
	}
}

func TestAnIdleStoreGivesBackTheRoomThatItSetAside(t *testing.T) {
	r := newWideRig(t, Options{})
	r.fillWide(5)
	check(t, errors.Join(r.upkeep(true), r.upkeep(false)))
	if size := len(must(disk.ReadFile(r.disk, "reserve"))); size != int(r.options.Reserve) {
		t.Fatalf("the reserve has %d bytes", size)
	}
}

// loseBothCheckpoints holds 7 messages in each log, across a checkpoint that a kill cuts short, and removes the last one.
func (r *rig) loseBothCheckpoints() *disktest.FS {
	r.fillWide(5)
	must(r.beginCheckpoint())
	r.fillWide(2)
	killed := r.disk.Kill()
	check(r.t, killed.Remove(checkpointName))
	return killed
}

func TestWhatIsHeldSurvivesAKillDuringACheckpointAndTheLossOfTheLastOne(t *testing.T) {
	r := newWideRig(t, Options{})
	r.start(r.loseBothCheckpoints())
	r.expectWide(7)
}

// overfill sets room aside for what is held, and then leaves too little of the disk for a publish.
func (r *rig) overfill() {
	r.t.Helper()
	r.fillWide(5)
	check(r.t, r.Checkpoint())
	r.disk.SetCapacity(plenty - must(r.disk.Free()) + r.options.Reserve)
	if check(r.t, r.space.Refresh()); r.Admit(0) == nil {
		r.t.Fatal("the disk is not full")
	}
}

func TestAFullDiskGetsBackTheRoomThatWasSetAside(t *testing.T) {
	for name, next := range map[string]func(*rig){
		"after a stop": func(r *rig) { r.restart(func() {}) },
		"after a kill": func(r *rig) { r.start(r.disk.Kill()) },
		"while acks go on": func(r *rig) {
			r.fill(orders, 1)
			check(t, r.upkeep(false))
		},
	} {
		r := newWideRig(t, Options{})
		r.overfill()
		if next(r); r.Admit(0) != nil {
			t.Errorf("%s, publishes are refused and the reserve has %d bytes", name, len(must(disk.ReadFile(r.disk, "reserve"))))
		}
	}
}

func TestALogThatWritesDuringACheckpointAndGoesQuietGivesBackItsMemory(t *testing.T) {
	r := newWideRig(t, Options{DirectSize: 20 * batchSize})
	r.fillWide(1)
	r.disk.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Write && op.Path == r.segmentPath(0) {
			r.disk.SetHook(nil)
			r.fillWide(9)
		}
		return nil
	})
	check(t, r.Checkpoint())
	check(t, r.upkeep(true))
	if r.expectWide(10); r.held.Load() != 0 {
		t.Fatalf("%d bytes are still held", r.held.Load())
	}
}

func TestCheckFindsWhatIsHeldWhereAStartWithNoCheckpointWould(t *testing.T) {
	report := must(checkStore(newWideRig(t, Options{}).loseBothCheckpoints(), nil))
	for _, f := range report.Findings {
		if f.Damage && f.File != checkpointName {
			t.Error(f)
		}
	}
	if report.Messages != 7*wide {
		t.Errorf("%d messages are sound", report.Messages)
	}
}
