package log

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

func (r *rig) flip(name string, at int64) { check(r.t, r.disk.FlipBit(name, at, 3)) }

func (r *rig) addBytes(name string, data []byte) {
	check(r.t, disk.WriteFile(r.disk, name, append(must(disk.ReadFile(r.disk, name)), data...)))
}

// cuts returns the contents of the files of cut bytes.
func (r *rig) cuts() (cuts [][]byte) {
	dir := r.Log(orders).Dir()
	for _, entry := range must(r.disk.List(dir)) {
		if strings.HasPrefix(entry.Name, cutPrefix) {
			cuts = append(cuts, must(disk.ReadFile(r.disk, path.Join(dir, entry.Name))))
		}
	}
	return cuts
}

// expectFindings checks the offsets that Check gives as damaged, and how many harmless things it finds.
func (r *rig) expectFindings(harmless int, damage ...span) {
	r.t.Helper()
	report := must(checkStore(r.disk, nil))
	var found []span
	for _, f := range report.Findings {
		if f.Damage {
			found = append(found, span{f.First, f.Next})
		}
	}
	if !slices.Equal(found, damage) || len(report.Findings)-len(found) != harmless {
		r.t.Fatalf("Check found %v, want damage %v and %d harmless", report.Findings, damage, harmless)
	}
}

// stamped is the batch that fill would store at an offset.
func stamped(offset uint64, payloads ...[]byte) protocol.Batch {
	if payloads == nil {
		payloads = [][]byte{payloadAt(offset)}
	}
	b := batchOf(payloads...)
	b.SetMark(orders.mark())
	b.Stamp(offset, dawn.UnixMilli(), 1)
	return b
}

func TestTornTail(t *testing.T) {
	next := []byte(stamped(3))
	tails := [][]byte{make([]byte, 4096), bytes.Repeat([]byte("noise"), 100), stamped(2), stamped(4)}
	for size := 1; size < len(next); size++ {
		tails = append(tails, next[:size], append(next[:size:size], make([]byte, len(next))...))
	}
	for _, torn := range tails {
		r := newRig(t, Options{})
		r.fill(orders, 3)
		r.disk = r.disk.Kill()
		r.addBytes(r.segmentPath(0), torn)
		r.expectFindings(1)
		r.start(r.disk)
		if cuts := r.cuts(); len(cuts) != 1 || !bytes.Equal(cuts[0], torn) || r.Stats().Damage != 0 {
			t.Fatalf("a tail of %q was kept aside as %q, with damage %v", torn, cuts, r.damaged)
		}
		r.fill(orders, 1)
		r.expect(orders, span{0, 4})
	}
}

func TestCutFilesAreBounded(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 1)
	for i := range byte(keptCuts + 3) {
		r.now = r.now.AddDate(0, 0, 1)
		r.restart(func() { r.addBytes(r.segmentPath(0), []byte{i}) })
	}
	if cuts := r.cuts(); len(cuts) != keptCuts || cuts[0][0] != 3 {
		t.Fatalf("kept %v, want the newest %d", cuts, keptCuts)
	}
}

func TestEveryFlippedByteCostsOneBatch(t *testing.T) {
	// An old segment, its last batch, and the last batch of all, which must not pass for a torn tail.
	for _, offset := range []uint64{4, 9, 24} {
		r := newRig(t, Options{})
		r.fill(orders, 25)
		name, lost := r.segmentPath(offset-offset%perSegment), span{offset, offset + 1}
		for i := range int64(batchSize) {
			at := int64(offset%perSegment)*batchSize + i
			r.restart(func() { r.flip(name, at) })
			r.expect(orders, span{0, 25}, lost)
			r.expectFindings(0, lost)
			r.flip(name, at)
		}
		r.expect(orders, span{0, 25})
	}
}

func TestDamageSinceTheCheckpointIsNotCut(t *testing.T) {
	for _, at := range []int64{1*batchSize + 5, 1*batchSize + 90, 2*batchSize + 5, 2*batchSize + 90} {
		r := newRig(t, Options{DirectSize: 1})
		r.fill(orders, 3)
		check(t, errors.Join(r.restIfIdle(), r.restIfIdle()))
		r.disk = r.disk.PowerCut()
		r.flip(r.segmentPath(0), at)
		lost := span{uint64(at / batchSize), uint64(at/batchSize) + 1}
		r.expectFindings(0, lost)
		r.start(r.disk)
		r.fill(orders, 1)
		r.expect(orders, span{0, 4}, lost)
	}
}

func TestBatchesInsidePayloadsAreNotServed(t *testing.T) {
	foreign := stamped(2, []byte("forged"))
	foreign.SetMark(ID{Topic: 7}.mark())
	r := newRig(t, Options{})
	r.fill(orders, 1)
	r.append(orders, stamped(0), stamped(1), foreign)
	r.fill(orders, 2)
	r.restart(func() { r.flip(r.segmentPath(0), batchSize+20) })
	r.expect(orders, span{0, 6}, span{1, 4})
}

func TestMissingAndShortSegments(t *testing.T) {
	const gone = -1
	for name, c := range map[string]struct {
		base uint64
		size int64
		lost span
	}{
		"first missing":           {0, gone, span{0, 10}},
		"middle missing":          {10, gone, span{10, 20}},
		"last missing":            {20, gone, span{20, 25}},
		"middle empty":            {10, 0, span{10, 20}},
		"middle short":            {10, 3*batchSize + 80, span{13, 20}},
		"last short":              {20, 2 * batchSize, span{22, 25}},
		"last short, in a header": {20, 2*batchSize + 9, span{22, 25}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			batches := r.fill(orders, 25)
			r.restart(func() {
				if c.size == gone {
					check(t, r.disk.Remove(r.segmentPath(c.base)))
				} else {
					truncate(t, r.disk, r.segmentPath(c.base), c.size)
				}
				r.expectFindings(0, c.lost)
			})
			if c.base != 10 && !slices.Equal(r.damaged, []span{c.lost}) {
				t.Errorf("the start reported %v, want %v", r.damaged, c.lost)
			}
			r.fill(orders, 10)
			r.start(r.disk.PowerCut())
			r.expect(orders, span{0, 35}, c.lost)
			if offset, err := r.Log(orders).OffsetAt(dawn.UnixMilli()); offset != 0 || err != nil {
				t.Errorf("OffsetAt gives %d, %v", offset, err)
			}

			for _, b := range batches {
				check(t, r.Log(orders).Repair(b))
			}
			r.expect(orders, span{0, 35})
			r.start(r.disk.PowerCut())
			r.expect(orders, span{0, 35})
			r.expectFindings(0)
		})
	}
}

func TestMissingFolderKeepsItsOffsets(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 15)
	r.restart(func() { check(t, r.disk.Remove(topicsDir)) })
	r.fill(orders, 1)
	r.expect(orders, span{0, 16}, span{0, 10}, span{10, 15})
}

func TestJournalRestoresWhatSegmentsLost(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 15)
	r.disk = r.disk.Kill()
	check(t, r.disk.Remove(topicsDir))
	r.expectFindings(2)
	r.start(r.disk)
	r.expect(orders, span{0, 15})
	r.expectFindings(0)
}

func TestDamagedJournal(t *testing.T) {
	const frameHeader = 32 // and the size of the empty frame that begins a generation
	const frameSize = frameHeader + recordHeaderSize + batchSize
	for _, segmentLost := range []bool{false, true} {
		for frame := range uint64(3) {
			for _, at := range []int64{1, 5, 9, 17, 25, 40, frameSize - 1} {
				r := newRig(t, Options{})
				r.fill(orders, 3)
				check(t, errors.Join(r.restIfIdle(), r.restIfIdle()))
				r.disk = r.disk.Kill()
				r.flip("journal.0", frameHeader+int64(frame)*frameSize+at)
				if f := must(checkStore(r.disk, nil)).Findings; len(f) != 1 || !f[0].Damage || f[0].At != frameHeader+int64(frame)*frameSize || f[0].Size != frameSize {
					t.Fatalf("frame %d, byte %d: Check found %v", frame, at, f)
				}
				if segmentLost {
					truncate(t, r.disk, r.segmentPath(0), 0)
				}
				if r.start(r.disk); r.Stats().Damage == 0 {
					t.Fatalf("frame %d, byte %d: the damage was not reported", frame, at)
				}
				switch {
				case !segmentLost:
					r.expect(orders, span{0, 3})
				case frame < 2:
					r.expect(orders, span{0, 3}, span{frame, frame + 1})
				default: // nothing is left to say that there was a third
					r.expect(orders, span{0, 2})
				}
			}
		}
	}
}

func TestLostCheckpoint(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"missing": func(r *rig) { check(t, r.disk.Remove(checkpointName)) },
		"flipped": func(r *rig) { r.flip(checkpointName, 20) },
		"empty":   func(r *rig) { truncate(t, r.disk, checkpointName, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			r.fill(orders, 35)
			r.log(orders).Trim(10)
			check(t, r.Sweep())
			r.restart(func() {
				lose(r)
				r.flip(r.segmentPath(10), 2*batchSize+3)
				r.flip(r.segmentPath(30), 2*batchSize+3)
				r.addBytes(r.segmentPath(30), []byte("torn"))
				r.expectFindings(1, span{}, span{12, 13}, span{32, 33})
			})
			if r.Stats().Damage != 3 {
				t.Errorf("the start reported damage %d times, want 3", r.Stats().Damage)
			}
			r.fill(orders, 1)
			r.start(r.disk.PowerCut())
			r.expect(orders, span{10, 36}, span{12, 13}, span{32, 33})
		})
	}
}

func TestALostCheckpointBringsBackNothingThatWasRemoved(t *testing.T) {
	for name, test := range map[string]struct {
		remove func(*rig) error
		want   span
	}{
		"by retention": {func(r *rig) error { r.log(orders).Trim(10); return r.Sweep() }, span{10, 35}},
		"by a rewind":  {func(r *rig) error { return r.Rewind(map[*Log]uint64{r.Log(orders): 25}) }, span{0, 25}},
		"with a topic": {func(r *rig) error { return r.DropTopic(orders.Topic) }, span{}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			r.fill(orders, 35)
			check(t, test.remove(r))
			left, killed := must(listSegments(r.disk, r.Log(orders).Dir())), r.disk.Kill()
			check(t, killed.Remove(checkpointName))
			for _, f := range must(checkStore(killed, nil)).Findings {
				if f.File != checkpointName {
					t.Error(f)
				}
			}
			r.start(killed)
			r.expect(orders, test.want)
			r.expectSegments(left...)
		})
	}
}

func TestRefusedFolders(t *testing.T) {
	for identity, want := range map[string]string{
		`{"format":2,"storage_id":"x"}`: "says format 2",
		`{"form`:                        "does not give the folder's format",
		"":                              "no imago.json",
	} {
		r := newRig(t, Options{})
		r.fill(orders, 1)
		check(t, r.Close())
		if check(t, r.disk.Remove(IdentityName)); identity != "" {
			check(t, disk.WriteFile(r.disk, IdentityName, []byte(identity)))
		}
		r.disk.SetHook(forbidChanges(t))
		_, openErr := open(r.disk, r.options)
		_, checkErr := checkStore(r.disk, nil)
		for _, err := range []error{openErr, checkErr} {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("with %q got %v, want %q", identity, err, want)
			}
		}
	}
}

func forbidChanges(t *testing.T) func(disktest.Op) error {
	return func(op disktest.Op) error {
		if changesDisk(op) {
			t.Errorf("%s %s", op.Kind, op.Path)
		}
		return nil
	}
}

func TestFolderIsLocked(t *testing.T) {
	fsys := must(disk.OpenOS(t.TempDir()))
	s := must(Open(fsys, Options{}))
	if _, err := Open(fsys, Options{}); !errors.Is(err, disk.ErrLocked) {
		t.Fatalf("a second Open gives %v", err)
	}
	check(t, s.Close())
	again := must(Open(fsys, Options{}))
	if again.StorageID() != s.StorageID() || s.StorageID() == newRig(t, Options{}).StorageID() {
		t.Error("the storage id must be the folder's own, and last")
	}
	check(t, again.Close())
}

// failNext fails the next call of a kind.
func (r *rig) failNext(kind disktest.Kind) {
	r.disk.SetHook(func(op disktest.Op) error {
		if op.Kind != kind {
			return nil
		}
		r.disk.SetHook(nil)
		return syscall.EIO
	})
}

func TestFailedSyncIsNeverAcknowledged(t *testing.T) {
	for name, options := range map[string]Options{"journalled": {}, "direct": {DirectSize: 1}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, options)
			r.fill(orders, 2)
			var outcomes []error
			r.writer.Await(r.Log(orders), r.append(orders, payloadAt(2)).Next(), WaiterFunc(func(err error) { outcomes = append(outcomes, err) }))
			r.failNext(disktest.Sync)
			for _, err := range []error{r.Sync(), r.Sync(), r.Admit(1), r.writer.Append(r.Log(orders), stamped(3))} {
				if err == nil {
					t.Fatal("the store went on after a failed sync")
				}
			}
			r.expect(orders, span{0, 2})

			// The page cache has the batch and the disk does not, so keeping it means writing it again.
			check(t, r.attend(false))
			r.expect(orders, span{0, 3})
			r.start(r.disk.PowerCut())
			r.expect(orders, span{0, 3})
			if len(outcomes) != 1 || !errors.Is(outcomes[0], protocol.Storage) || !protocol.AsError(outcomes[0], "").MaybeStored {
				t.Fatalf("the publisher heard %v", outcomes)
			}
		})
	}
}

// killAt kills the process as it is about to make a call for the nth time.
func killAt(fsys *disktest.FS, call disktest.Op, n int) {
	fsys.SetHook(func(op disktest.Op) error {
		if op == call && countDown(&n) {
			fsys.Kill()
		}
		return nil
	})
}

func TestCutThatWasNotSyncedStaysCut(t *testing.T) {
	for seed := range uint64(20) {
		r := newRig(t, Options{})
		r.start(disktest.New(seed))
		r.fill(orders, 5)
		check(t, r.Close())
		check(t, disk.WriteFile(r.disk, r.segmentPath(7), stamped(7, []byte("never acknowledged"))))
		killAt(r.disk, disktest.Op{Kind: disktest.Sync, Path: r.segmentPath(0)}, 1)
		if _, err := open(r.disk, r.options); err == nil {
			t.Fatal("the kill missed the cut")
		}
		r.start(r.disk.Kill())
		r.fill(orders, 8)
		r.start(r.disk.PowerCut())
		r.expect(orders, span{0, 13})
	}
}

func TestCheckpointIsDurableBeforeRecoveryActsOnIt(t *testing.T) {
	for seed := range uint64(20) {
		r := newRig(t, Options{})
		r.start(disktest.New(seed))
		r.fill(orders, 5)
		check(t, r.Checkpoint())
		killAt(r.disk, disktest.Op{Kind: disktest.SyncDir, Path: "."}, 1)
		dropErr := r.DropTopic(orders.Topic)
		r.disk = r.disk.Kill()
		killAt(r.disk, disktest.Op{Kind: disktest.Create, Path: checkpointName + disk.TemporarySuffix}, 1)
		if _, err := open(r.disk, r.options); err == nil || dropErr == nil {
			t.Fatal("a kill missed")
		}
		r.start(r.disk.Kill().PowerCut())
		r.expect(orders, span{})
	}
}

func TestRestartReadsNoMoreWhenMoreIsStored(t *testing.T) {
	calls := func(stored int) (n int) {
		r := newRig(t, Options{})
		r.fill(orders, stored)
		check(t, r.Checkpoint())
		r.fill(orders, 15)
		r.disk = r.disk.Kill()
		r.disk.SetHook(func(op disktest.Op) error {
			if base, _, ok := parseSegmentName(path.Base(op.Path)); ok && base+perSegment < uint64(stored) {
				t.Errorf("the start did %s %s", op.Kind, op.Path)
			}
			n++
			return nil
		})
		r.start(r.disk)
		return n
	}
	if few, many := calls(50), calls(500); few != many {
		t.Errorf("a start makes %d calls with 50 messages stored, and %d with 500", few, many)
	}
}
