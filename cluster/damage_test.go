package cluster_test

import (
	"encoding/json"
	"errors"
	"path"
	"sync/atomic"
	"testing"

	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/engine/log"
)

// A replica's folder is damaged, and its start is interrupted at each sync, rename and truncation in
// turn. The start after that must still find the broker unfit to lead.
func TestNoInterruptedStartForgetsDamage(t *testing.T) {
	t.Parallel()
	harms := map[string]func(fsys *disktest.FS, segment string) error{
		"a hole in the journal": func(fsys *disktest.FS, _ string) error {
			return errors.Join(fsys.FlipBit("journal.0", 70, 0), fsys.FlipBit("journal.1", 70, 0))
		},
		"a lost checkpoint": func(fsys *disktest.FS, _ string) error { return fsys.Remove("checkpoint") },
		"a short segment": func(fsys *disktest.FS, segment string) error {
			f, err := fsys.Open(segment)
			if err != nil {
				return err
			}
			return errors.Join(f.Truncate(10), f.Sync(), f.Close())
		},
	}
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, folder := newCluster(t), disktest.New(1)
			one := c.start(1, "a")
			two := c.start(2, "a", func(_ *conf.Config, options *node.Options) { options.FS = folder })
			conn, store := dial(t, one), two.Node.Broker().Store()
			publish(t, conn, "t", 0, 10)
			must(t, store.Checkpoint())
			for i := range 3 {
				publish(t, conn, "other", i, 1)
			}
			topic, err := two.Node.Broker().Topic("t")
			must(t, err)
			segment := topic.Local()[0].Log.SegmentPath(0, ".log")
			image := folder.Kill()
			_ = two.Node.Shutdown(t.Context()) // its disk is gone
			two.Node = nil
			one.Stop()
			must(t, harm(image, segment))

			for step, killed := int64(1), true; killed; step++ {
				fsys := copyOf(t, image)
				var calls atomic.Int64
				fsys.SetHook(func(op disktest.Op) error {
					if (op.Kind == disktest.Rename || op.Kind == disktest.Truncate || op.Kind == disktest.Sync) && calls.Add(1) == step {
						fsys.Kill()
					}
					return nil
				})
				_ = startAndStop(t, two.Config, fsys) // it fails if the kill comes early enough
				killed = calls.Load() >= step
				fsys = fsys.Kill()
				must(t, startAndStop(t, two.Config, fsys))
				if !remembersDamage(t, fsys) {
					t.Fatalf("a start that was killed at call %d left the broker fit to lead", step)
				}
			}
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startAndStop(t *testing.T, config conf.Config, fsys disk.FS) error {
	n, err := node.Start(t.Context(), config, node.Options{FS: fsys})
	if err == nil {
		_ = n.Shutdown(t.Context()) // the disk may be gone by now
	}
	return err
}

func remembersDamage(t *testing.T, fsys disk.FS) bool {
	data, err := disk.ReadSealed(fsys, log.MembershipName)
	must(t, err)
	var saved struct {
		Suspect bool
		Damage  []json.RawMessage
	}
	must(t, json.Unmarshal(data, &saved))
	return saved.Suspect || len(saved.Damage) > 0
}

// copyOf returns a disk that holds, synced, what another shows now.
func copyOf(t *testing.T, from disk.FS) *disktest.FS {
	to := disktest.New(1)
	var copyFolder func(folder string)
	copyFolder = func(folder string) {
		entries, err := from.List(folder)
		must(t, err)
		for _, entry := range entries {
			if name := path.Join(folder, entry.Name); entry.IsDir {
				must(t, to.Mkdir(name))
				copyFolder(name)
			} else if name != "reserve" {
				data, err := disk.ReadFile(from, name)
				must(t, err)
				must(t, disk.WriteFile(to, name, data))
			}
		}
	}
	copyFolder(".")
	return to
}
