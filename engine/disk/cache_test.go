package disk_test

import (
	"testing"

	"github.com/imagomq/imago/engine/disk"
)

type counted struct{ open *int }

func (c counted) Close() error { *c.open--; return nil }

func TestCacheKeepsItsBoundAndSparesWhatIsInUse(t *testing.T) {
	cache, open := disk.NewCache[counted](2), 0
	acquire := func(slot *disk.Slot[counted]) *disk.Held[counted] {
		held, err := cache.Acquire(slot, func() (counted, error) { open++; return counted{&open}, nil })
		check(t, err)
		return held
	}
	expect := func(when string, want int) {
		t.Helper()
		if open != want {
			t.Fatalf("%s, %d are open, want %d", when, open, want)
		}
	}
	slots := make([]disk.Slot[counted], 10)
	inUse := acquire(&slots[0])
	for i := range slots {
		acquire(&slots[i]).Release()
	}
	expect("with one evicted and in use", 3)
	inUse.Release()
	expect("once it is released", 2)
	cache.CloseIdle()
	acquire(&slots[9]).Release()
	cache.CloseIdle()
	expect("with one in use lately", 1)
	cache.CloseAll()
	expect("at the end", 0)
}
