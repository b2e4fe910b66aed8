package disk_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
)

const salt = 7

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeJournal writes each body as a frame, and syncs all but the last unsynced of them.
func writeJournal(t testing.TB, fsys disk.FS, generation uint64, unsynced int, bodies ...string) {
	j := disk.NewJournal(fsys, salt)
	check(t, j.Start(generation))
	for i, body := range bodies {
		j.Add([]byte(body))
		if check(t, j.Write()); i < len(bodies)-unsynced {
			check(t, j.Sync())
		}
	}
	check(t, j.Close())
}

func replay(t testing.TB, fsys disk.FS, salt, generation uint64) (bodies []string, holes []disk.Hole) {
	holes, err := disk.NewJournal(fsys, salt).Replay(generation, func(body []byte) error {
		if len(body) > 0 {
			bodies = append(bodies, string(body))
		}
		return nil
	})
	check(t, err)
	return bodies, holes
}

func TestJournalReplaysOnlyItsOwnGeneration(t *testing.T) {
	fsys := disktest.New(1)
	writeJournal(t, fsys, 2, 0, "old", "old", "old")
	writeJournal(t, fsys, 3, 0, "odd")
	writeJournal(t, fsys, 4, 0, "new")
	for generation, want := range map[uint64][]string{3: {"odd"}, 4: {"new"}, 5: nil} {
		if got, holes := replay(t, fsys, salt, generation); !slices.Equal(got, want) || holes != nil {
			t.Errorf("generation %d gives %q and %v", generation, got, holes)
		}
	}
	if got, _ := replay(t, fsys, salt+1, 4); got != nil {
		t.Errorf("another folder's journal gives %q", got)
	}
	if newest, err := disk.NewJournal(fsys, salt).NewestGeneration(); newest != 4 || err != nil {
		t.Errorf("the newest generation is %d, %v", newest, err)
	}
}

func TestJournalTellsDamageFromATornEnd(t *testing.T) {
	const start, frame = 32, 33
	for unsynced, want := range map[int][]string{0: {"a", "c"}, 2: {"a"}} {
		fsys := disktest.New(1)
		writeJournal(t, fsys, 0, unsynced, "a", "b", "c")
		check(t, fsys.FlipBit("journal.0", start+2*frame-1, 0))
		got, holes := replay(t, fsys, salt, 0)
		if damaged := slices.Equal(holes, []disk.Hole{{File: "journal.0", At: start + frame, Size: frame}}); !slices.Equal(got, want) || damaged != (unsynced == 0) {
			t.Errorf("with %d unsynced, replay gives %q and %v", unsynced, got, holes)
		}
	}
}

// Whatever is written over a journal, a replay gives only real frames, in order.
func TestAJournalFileShrinksOnceABurstIsOver(t *testing.T) {
	fsys := disktest.New(1)
	j := disk.NewJournal(fsys, 1)
	check(t, j.Start(0))
	check(t, j.Preallocate(40<<20))
	check(t, j.Start(1))
	check(t, j.Start(2))
	entries, err := fsys.List(".")
	if check(t, err); entries[0].Size != 16<<20 {
		t.Errorf("the folder has %+v", entries)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add([]byte("noise"), uint8(40))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff}, uint8(4))
	f.Fuzz(func(t *testing.T, noise []byte, at uint8) {
		fsys, written := disktest.New(1), []string{"one", "two", "three", "four"}
		writeJournal(t, fsys, 0, 1, written...)
		file, err := fsys.Open("journal.0")
		check(t, err)
		_, err = file.WriteAt(noise, int64(at))
		check(t, errors.Join(err, file.Close()))
		got, _ := replay(t, fsys, salt, 0)
		for _, body := range got {
			i := slices.Index(written, body)
			if i < 0 {
				t.Fatalf("replay gives %q", got)
			}
			written = written[i+1:]
		}
	})
}
