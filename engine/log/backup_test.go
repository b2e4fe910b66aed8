package log

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

func copyTo(fsys disk.FS) func(string, int64, io.Reader) error {
	return func(name string, size int64, contents io.Reader) error {
		data := make([]byte, size)
		if _, err := io.ReadFull(contents, data); err != nil {
			return err
		}
		if err := disk.MkdirAll(fsys, path.Dir(name)); err != nil {
			return err
		}
		return disk.WriteFile(fsys, name, data)
	}
}

// backUp copies the store, and calls meanwhile as the first segment is sent.
func (r *rig) backUp(meanwhile func()) (restored *disktest.FS, names []string, err error) {
	restored = disktest.New(2)
	err = r.Backup(r.t.Context(), func(name string, size int64, contents io.Reader) error {
		if names = append(names, name); meanwhile != nil && path.Ext(name) == segmentSuffix {
			meanwhile()
			meanwhile = nil
		}
		return copyTo(restored)(name, size, contents)
	})
	return restored, names, err
}

func TestBackupIsOfOneInstant(t *testing.T) {
	r, groups := newRig(t, Options{}), ID{Topic: orders.Topic, Kind: Groups}
	r.fill(orders, 35)
	r.fill(groups, 3)
	r.Log(orders).Trim(12)
	dir, record := r.Log(orders).Dir(), path.Join(TopicDir(orders.Topic), TopicName)
	for _, name := range []string{record, record + ".tmp", dir + "/dedupe", dir + "/cut-1-1", r.Log(orders).SegmentPath(20, indexSuffix)} {
		check(t, disk.WriteFile(r.disk, name, disk.Seal(nil)))
	}
	restored, names, err := r.backUp(func() {
		r.fill(orders, 10)
		r.fill(groups, 10)
		r.retain(protocol.Retention{Bytes: 1})
	})
	check(t, err)
	want := []string{
		dir + "/dedupe", r.segmentPath(10), r.segmentPath(20), r.segmentPath(30),
		r.Log(groups).SegmentPath(0, segmentSuffix), record, checkpointName, IdentityName,
	}
	if !slices.Equal(names, want) {
		t.Errorf("the backup has %q, want %q", names, want)
	}
	check(t, r.Sweep())
	r.expectSegments(segmentFile{40, 5 * batchSize})

	original := r.StorageID()
	r.start(restored)
	r.expect(orders, span{12, 35})
	r.expect(groups, span{0, 3})
	if r.expectFindings(0); r.StorageID() == original {
		t.Error("the copy has the original's storage id")
	}
}

func TestBackupLeavesOutATopicDroppedMeanwhile(t *testing.T) {
	for _, stored := range []int{5, 25} { // the drop comes after the last segment is opened, or before
		r, other := newRig(t, Options{}), ID{Topic: 0xb2}
		r.fill(orders, stored)
		r.fill(other, 2)
		restored, _, err := r.backUp(func() { check(t, r.DropTopic(orders.Topic)) })
		check(t, err)
		r.disk = restored
		r.expectFindings(0)
		r.start(restored)
		r.expect(orders, span{})
		r.expect(other, span{0, 2})
	}
}

func TestBackupThatFailsNeverStarts(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"rewind": func(r *rig) {
			check(t, r.Rewind(map[*Log]uint64{r.Log(orders): 22}))
			r.fill(orders, 3)
		},
		"retention on a full disk": func(r *rig) {
			r.disk.SetCapacity(plenty - must(r.disk.Free()) + disk.BlockSize + 1000)
			check(t, r.space.Refresh())
			r.retain(protocol.Retention{Bytes: 1})
		},
	} {
		r := newRig(t, Options{})
		r.fill(orders, 25)
		restored, _, err := r.backUp(func() { meanwhile(r) })
		if _, openErr := open(restored, r.options); err == nil || openErr == nil {
			t.Errorf("after a %s, the backup gives %v and its start %v", name, err, openErr)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := newRig(t, Options{}).Backup(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled backup gives %v", err)
	}
}
