package disktest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
)

// Kill returns the disk as the next process finds it: everything is readable, and what was unsynced
// still is. Every later call on f fails, and its mappings stop changing. The capacity carries over,
// and the hook does not.
//
// Once f has crashed, Kill and PowerCut return the same successor again, so a hook may crash the disk
// and the test fetch the result afterwards.
func (f *FS) Kill() *FS {
	return f.crash(func() {})
}

// PowerCut is like Kill, but each unsynced sector, change of size, creation, renaming and removal
// has reached the disk or not, by the seed. Where a file grew without its data, it has zeros or noise.
func (f *FS) PowerCut() *FS {
	return f.crash(func() {
		survives := f.drawOdds()
		f.settleRelinks(func(relink) bool { return survives() })
		f.relinks = nil
		f.loseCache(f.root, map[*node]bool{})
	})
}

func (f *FS) crash(lose func()) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.successor == nil {
		lose()
		f.successor = newFS(f.random, f.root, f.capacity)
		f.successor.relinks = f.relinks
	}
	return f.successor
}

// drawOdds picks a coin. With a fair one alone, all or nearly all of a long write would never survive.
func (f *FS) drawOdds() (survives func() bool) {
	odds := []float64{0, 0.5, 0.5, 0.95, 1}
	chance := odds[f.random.IntN(len(odds))]
	return func() bool { return f.random.Float64() < chance }
}

func (f *FS) loseCache(n *node, seen map[*node]bool) {
	if seen[n] {
		return
	}
	seen[n] = true
	if n.isFolder() {
		n.entries = maps.Clone(n.storedEntries)
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			f.loseCache(n.entries[name], seen)
		}
		return
	}
	if len(n.changes) > 0 {
		f.tear(&n.stored, n.changes)
	}
	n.cached, n.changes = image{n.stored.size, slices.Clone(n.stored.sectors)}, nil
}

func (f *FS) tear(im *image, changes []change) {
	sizeSurvives, sectorSurvives := f.drawOdds(), f.drawOdds()
	grownFrom, written := im.size, map[int64]bool{}
	for _, c := range changes {
		switch {
		case c.index == resized && sizeSurvives():
			im.apply(c)
			grownFrom = min(grownFrom, c.size)
		case c.index != resized && sectorSurvives():
			im.apply(c)
			written[c.index] = true
		}
	}
	if f.random.IntN(2) == 0 {
		noise := newNoise(f.random)
		for index := (grownFrom + SectorSize - 1) / SectorSize; index*SectorSize < im.size; index++ {
			if !written[index] {
				im.apply(change{index: index, sector: noise})
			}
		}
	}
	im.resize(im.size)
}

func newNoise(random *rand.Rand) *sector {
	noise := new(sector)
	for i := range noise {
		noise[i] = byte(random.Uint32())
	}
	return noise
}

// FlipBit inverts one bit, from 0 to 7, of a file's byte, like Overwrite.
func (f *FS) FlipBit(name string, offset int64, bit uint) error {
	return f.damage(name, offset, 1, func(p []byte) { p[0] ^= 1 << bit })
}

// Overwrite replaces bytes inside a file, both on the disk and in the cache. It syncs nothing else,
// and no hook sees it.
func (f *FS) Overwrite(name string, offset int64, data []byte) error {
	return f.damage(name, offset, len(data), func(p []byte) { copy(p, data) })
}

func (f *FS) damage(name string, offset int64, size int, alter func([]byte)) error {
	return f.whileAlive(Op{Write, name}, func() error {
		n, err := f.findFile(name)
		if err != nil {
			return err
		}
		p := make([]byte, size)
		if offset < 0 || n.cached.read(p, offset) < size {
			return syscall.EINVAL
		}
		alter(p)
		n.cached.write(nil, p, offset)
		n.stored.write(nil, p, offset)
		for i, c := range n.changes { // or an unsynced version of the sector would undo the damage
			if start := c.index * SectorSize; c.index != resized && start < offset+int64(size) && offset < start+SectorSize {
				version := image{sectors: []*sector{c.sector}}
				version.write(nil, p[max(0, start-offset):], max(0, offset-start))
				n.changes[i].sector = version.sectors[0]
			}
		}
		f.showWrite(n, p, offset)
		return nil
	})
}
