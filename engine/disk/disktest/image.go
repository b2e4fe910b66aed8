package disktest

// SectorSize is the size of the pieces that reach the disk whole or not at all.
const SectorSize = 512

// sector is never changed once an image holds it, so images share them. nil is all zeros.
type sector [SectorSize]byte

var zeroSector sector

// image is the contents of a file. Its bytes past size are zero.
type image struct {
	size    int64
	sectors []*sector
}

// change is a new version of one sector or, if index is resized, a new size.
type change struct {
	index  int64
	sector *sector
	size   int64
}

const resized = -1

func (im *image) sector(index int64) *sector {
	if index < int64(len(im.sectors)) && im.sectors[index] != nil {
		return im.sectors[index]
	}
	return &zeroSector
}

func (im *image) apply(c change) {
	if c.index == resized {
		im.resize(c.size)
		return
	}
	if missing := c.index + 1 - int64(len(im.sectors)); missing > 0 {
		im.sectors = append(im.sectors, make([]*sector, missing)...)
	}
	im.sectors[c.index] = c.sector
}

func (im *image) resize(size int64) {
	im.size = size
	if last := size / SectorSize; last < int64(len(im.sectors)) {
		cut := *im.sector(last)
		clear(cut[size%SectorSize:])
		im.sectors = append(im.sectors[:last], &cut)
	}
}

// read fills as much of p as the file has from offset.
func (im *image) read(p []byte, offset int64) int {
	p = p[:max(0, min(int64(len(p)), im.size-offset))]
	for rest := p; len(rest) > 0; {
		n := copy(rest, im.sector(offset / SectorSize)[offset%SectorSize:])
		rest, offset = rest[n:], offset+int64(n)
	}
	return len(p)
}

// write puts p at offset, inside the file, and appends what it changed to changes.
func (im *image) write(changes []change, p []byte, offset int64) []change {
	for len(p) > 0 {
		c := change{index: offset / SectorSize}
		next := *im.sector(c.index)
		n := copy(next[offset%SectorSize:], p)
		if next != zeroSector {
			c.sector = new(next)
		}
		im.apply(c)
		changes = append(changes, c)
		p, offset = p[n:], offset+int64(n)
	}
	return changes
}
