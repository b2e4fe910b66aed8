package log

import (
	"bytes"
	"errors"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

func (r *rig) retain(limits protocol.Retention) {
	r.t.Helper()
	l := r.log(orders)
	l.Trim(must(l.Expired(limits)))
	check(r.t, r.Sweep())
}

func (r *rig) expectSegments(want ...segmentFile) {
	r.t.Helper()
	if files := must(listSegments(r.disk, r.Log(orders).Dir())); !slices.Equal(files, want) {
		r.t.Fatalf("the segments are %v, want %v", files, want)
	}
}

func TestRetentionByAgeAndOffsetsNeverRestart(t *testing.T) {
	r, hour := newRig(t, Options{}), protocol.Retention{Age: protocol.Duration(time.Hour)}
	for range 25 {
		r.fill(orders, 1)
		r.now = r.now.Add(time.Minute)
	}
	r.retain(hour)
	r.expect(orders, span{0, 25})
	r.now = dawn.Add(time.Hour + 13*time.Minute)
	r.retain(hour)
	r.expect(orders, span{13, 25})
	if e := protocol.AsError(eachMessage(r.Log(orders), 12, nil), ""); e.Code != protocol.OutOfRange || e.First != 13 || e.Next != 25 {
		t.Fatalf("an expired offset gives %+v", e)
	}

	r.now = r.now.Add(time.Hour)
	r.retain(hour)
	r.expectSegments(segmentFile{25, 0})
	r.start(r.disk.PowerCut())
	r.expect(orders, span{25, 25})
	r.retain(hour)
	r.restart(func() { check(t, r.disk.Remove(checkpointName)) })
	r.fill(orders, 1)
	r.expect(orders, span{25, 26})
}

func TestRetentionBySize(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 35)
	r.retain(protocol.Retention{Bytes: 20 * batchSize})
	r.expect(orders, span{20, 35})
	r.retain(protocol.Retention{Bytes: 1})
	r.expectSegments(segmentFile{30, 5 * batchSize})
}

func TestRetentionUnderASlowReader(t *testing.T) {
	r := newRig(t, Options{MaxMappings: 1})
	r.fill(orders, 25)
	check(t, r.Log(orders).Read(0, 1, 1, func(run Run) error {
		r.retain(protocol.Retention{Bytes: 1})
		r.expectSegments(segmentFile{20, 5 * batchSize})
		r.expect(orders, span{20, 25})
		if !bytes.Equal(run, stamped(0)) {
			t.Errorf("the reader now has %q", run)
		}
		return nil
	}))
	if counts := r.disk.Counts(); counts.Mappings != 1 {
		t.Errorf("the removed segment is still mapped: %+v", counts)
	}
}

func TestArchiveIsReadAgain(t *testing.T) {
	r := newRig(t, Options{})
	r.policy.Archive = true
	r.fill(orders, 25)
	r.retain(protocol.Retention{Bytes: 1})
	name := path.Join(archiveDir, orders.String(), segmentName(10, segmentSuffix))
	read := func(name string, want span, damaged int) {
		t.Helper()
		damage := must(ReadArchive(r.disk, name, func(b protocol.Batch) error {
			if !bytes.Equal(b, stamped(want.first)) {
				t.Errorf("%s gives %q for offset %d", name, b, want.first)
			}
			want.first++
			return nil
		}))
		if want.first != want.next || len(damage) != damaged {
			t.Errorf("%s ends at %d with damage %v", name, want.first, damage)
		}
	}
	read(name, span{10, 20}, 0)
	stop := errors.New("enough")
	if _, err := ReadArchive(r.disk, name, func(protocol.Batch) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("stopping gives %v", err)
	}

	r.flip(name, 3)
	truncate(t, r.disk, name, perSegment*batchSize-1)
	r.expectFindings(0, span{10, 11}, span{19, 0})
	read(name, span{11, 19}, 2)
	check(t, r.disk.Rename(name, "moved"))
	read("moved", span{11, 19}, 2)
}

func TestDropTopic(t *testing.T) {
	r, other := newRig(t, Options{}), ID{Topic: 2}
	r.fill(orders, 15)
	r.fill(other, 3)
	held := r.Log(orders)
	check(t, r.DropTopic(orders.Topic))
	for _, err := range []error{r.writer.Append(held, stamped(15)), eachMessage(held, 0, nil)} {
		if !errors.Is(err, protocol.NoTopic) {
			t.Errorf("a dropped log gives %v", err)
		}
	}
	check(t, held.Wait(t.Context(), 99))
	r.start(r.disk.PowerCut())
	r.expect(other, span{0, 3})
	if logs := r.Logs(); len(logs) != 1 || len(must(r.disk.List(TopicDir(orders.Topic)))) != 0 {
		t.Errorf("the topic is back: %v", logs)
	}
}

func TestFullDisk(t *testing.T) {
	const reserve, capacity = 4 << 10, 40 << 10
	groups := ID{Topic: orders.Topic, Kind: Groups}
	r := newRig(t, Options{Reserve: reserve, DirectSize: 1, JournalSize: 1000})
	r.disk.SetCapacity(capacity)
	check(t, r.upkeep(false))
	for r.Admit(batchSize) == nil {
		r.fill(orders, 1)
		check(t, r.attend(false))
	}
	if err := r.Admit(batchSize); !errors.Is(err, protocol.DiskFull) {
		t.Fatalf("a publish gets %v", err)
	}
	stored := r.Log(orders).Committed()
	r.fill(groups, 2)

	// Another program takes all that is left. The reserve pays for recovery, acks and a restart.
	check(t, disk.WriteFile(r.disk, "other", make([]byte, must(r.disk.Free()))))
	r.append(groups, payloadAt(2))
	if err := r.Sync(); !disk.IsFull(err) || !errors.Is(r.writer.Err(), protocol.DiskFull) {
		t.Fatalf("a write to a full disk gives %v and %v", err, r.writer.Err())
	}
	r.expect(orders, span{0, stored})
	check(t, r.upkeep(false))
	r.begin()
	r.fill(groups, 1)
	r.start(r.disk.PowerCut())
	r.expect(groups, span{0, 3})
	if err := r.Admit(batchSize); !errors.Is(err, protocol.DiskFull) {
		t.Fatalf("a publish gets %v", err)
	}

	r.retain(protocol.Retention{Bytes: 1})
	check(t, r.Admit(batchSize))
	r.fill(orders, 1)
	r.expect(orders, span{r.Log(orders).Bounds().First, stored + 1})
}
