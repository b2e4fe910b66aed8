package log

import (
	"fmt"
	"path"
	"slices"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

func TestCheckSaysExactlyWhatIsWrongAndChangesNothing(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 24)
	miscounted := slices.Clone(batchOf(payloadAt(24)))
	miscounted[protocol.HeaderSize] += 2
	le.PutUint32(miscounted[8:], protocol.Checksum(miscounted[protocol.HeaderSize:]))
	check(t, r.writer.Append(r.Log(orders), miscounted))
	r.Log(orders).Trim(2)
	check(t, r.Close())
	check(t, disk.WriteFile(r.disk, path.Join(TopicDir(orders.Topic), TopicName), []byte("no checksum")))
	check(t, disk.WriteFile(r.disk, r.Log(orders).SegmentPath(10, indexSuffix), nil))
	r.flip(r.segmentPath(0), 90)
	r.flip(r.segmentPath(0), 490)
	r.flip(r.segmentPath(10), 205)
	truncate(t, r.disk, r.segmentPath(10), 800)
	r.addBytes(r.segmentPath(20), []byte("torn"))

	r.disk.SetHook(forbidChanges(t))
	var done []int64
	report := must(Check(r.disk, func(bytes, total int64) { done = append(done, bytes-total) }))
	const log = "topics/00000000000000a1/0/000000000000000000"
	want := []string{
		"false " + log + "00.log, bytes 0 to 99, offsets 0 to 0: a batch's body fails its checksum; they have expired",
		"true " + log + "00.log, bytes 400 to 499, offsets 4 to 4: a batch's body fails its checksum",
		"true " + log + "10.log, bytes 200 to 299, offsets 12 to 12: no sound batch begins here",
		"true " + log + "10.log, offsets 18 to 19: they are missing: the file is short, or a segment is gone",
		"false " + log + "10.index: the index fails its checksum, and is rebuilt when needed",
		"true " + log + "20.log, bytes 400 to 499, offsets 24 to 24: a batch's records do not match its header",
		"false " + log + "20.log, bytes 500 to 503: a write that is unfinished and was never acknowledged; a start cuts it off",
		"true topics/00000000000000a1/topic: the topic's record fails its checksum; the broker does not start until it is restored from a backup",
	}
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprint(f.Damage, " ", f))
	}
	if !slices.Equal(got, want) {
		t.Errorf("Check found\n%q, want\n%q", got, want)
	}
	if report.Logs != 1 || report.Segments != 3 || report.Messages != 19 || report.Bytes != 2304 {
		t.Errorf("the totals are %+v", report)
	}
	if !slices.IsSorted(done) || len(done) < 3 || done[len(done)-1] != 0 {
		t.Errorf("the bytes left went %v", done)
	}
}

func TestCheckWantsARecordOfEachTopicThatHasLogs(t *testing.T) {
	for record, damaged := range map[string]bool{TopicName: false, DeletedName: false, "other": true} {
		r := newRig(t, Options{})
		r.fill(orders, 1)
		check(t, disk.MkdirAll(r.disk, TopicDir(2)))
		check(t, disk.WriteFile(r.disk, path.Join(TopicDir(orders.Topic), record), disk.Seal(nil)))
		if report := must(Check(r.disk, nil)); report.Damaged() != damaged {
			t.Errorf("with a file named %s, Check finds %v", record, report.Findings)
		}
	}
}

// The broker moves on just before each call in turn that Check makes.
func TestCheckOfARunningStoreSeesNoDamage(t *testing.T) {
	for name, moveOn := range map[string]func(*rig){
		"retention": func(r *rig) {
			r.fill(orders, 12)
			r.retain(protocol.Retention{Bytes: 1})
			check(t, r.Checkpoint())
			r.fill(orders, 2)
		},
		"publishes": func(r *rig) { r.fill(orders, 12) },
		"drop":      func(r *rig) { check(t, r.DropTopic(orders.Topic)) },
		"rewind":    func(r *rig) { check(t, r.Rewind(map[*Log]uint64{r.Log(orders): 3})) },
	} {
		for call, reached := 1, true; reached; call++ {
			r, left := newRig(t, Options{}), call
			r.fill(orders, 15)
			check(t, r.Checkpoint())
			r.fill(orders, 10)
			r.disk.SetHook(func(disktest.Op) error {
				if countDown(&left) {
					moveOn(r)
				}
				return nil
			})
			if report, err := checkStore(r.disk, nil); err != nil || report.Damaged() {
				t.Fatalf("%s before call %d: %v %v", name, call, report.Findings, err)
			}
			reached = left == 0
		}
	}
}
