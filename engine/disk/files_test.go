package disk_test

import (
	"errors"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
)

func TestWriteFileLeavesTheOldOrTheNew(t *testing.T) {
	for seed := range uint64(100) {
		fsys, calls := disktest.New(seed), uint64(0)
		check(t, errors.Join(disk.MkdirAll(fsys, "a/b"), disk.WriteFile(fsys, "a/b/f", disk.Seal([]byte("the old")))))
		fsys.SetHook(func(disktest.Op) error {
			if calls++; calls > seed%10 {
				fsys.PowerCut()
			}
			return nil
		})
		written := disk.WriteFile(fsys, "a/b/f", disk.Seal([]byte("new"))) == nil
		data, err := disk.ReadSealed(fsys.PowerCut(), "a/b/f")
		if err != nil || string(data) != "new" && (written || string(data) != "the old") {
			t.Fatalf("seed %d: the file has %q, %v; WriteFile succeeded: %v", seed, data, err, written)
		}
	}
}
