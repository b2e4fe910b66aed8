package dedupe

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/imagomq/imago/protocol"
)

var le = binary.LittleEndian

// entry says where and when the message with an id was stored.
type entry struct {
	id     []byte
	offset uint64
	time   int64
}

// run is entries packed one after another. It is only ever appended to. Each entry is:
//
//	u32    offset, less firstOffset
//	u32    time, less firstTime
//	u8     size of the id
//	bytes  id
type run struct {
	firstOffset uint64
	firstTime   int64
	packed      []byte
}

const entryHeader = 9

func (r *run) id(position int) []byte {
	rest := r.packed[position+entryHeader-1:]
	return rest[1 : 1+int(rest[0])]
}

func (r *run) entry(position int) entry {
	header := r.packed[position:]
	return entry{r.id(position), r.firstOffset + uint64(le.Uint32(header)), r.firstTime + int64(le.Uint32(header[4:]))}
}

// all yields each whole entry and its position.
func (r *run) all() iter.Seq2[int, entry] {
	return func(yield func(int, entry) bool) {
		for position := 0; position+entryHeader <= len(r.packed); {
			next := position + entryHeader + int(r.packed[position+entryHeader-1])
			if next > len(r.packed) || !yield(position, r.entry(position)) {
				return
			}
			position = next
		}
	}
}

// generation is a run with an index. None of its large parts holds a pointer, so the collector does
// not look into them.
type generation struct {
	run
	owner    *ids
	serial   uint64 // orders generations of one age in the Budget
	charged  int64
	count    int
	lastTime int64
	// slots is a hash table, at most half full. A slot is 0, or the top bits of an id's hash above
	// the position of its entry plus one.
	slots []uint32
	// bloom is made on sealing. It is a quarter of the size of slots, so it stays in the CPU's cache.
	bloom *bloom.BloomFilter
}

const (
	generationIDs  = MaxIDs / generationsPerWindow
	positionBits   = 23
	positionMask   = 1<<positionBits - 1
	maxPacked      = positionMask - entryHeader - protocol.MaxID
	minSlots       = 16
	bloomBitsPerID = 16
	bloomProbes    = 3
	bloomBlock     = 512 // bits in a cache line
	fixedCost      = 320 // bytes: the generation itself, and its place in the Budget
)

func slotTag(hash uint64) uint32   { return uint32(hash>>32) &^ positionMask }
func slotPosition(slot uint32) int { return int(slot&positionMask) - 1 }

// bloomBits are an id's bits in any generation's filter. They lie in one cache line, and come from the
// hash that the table needs anyway.
func bloomBits(hash uint64) [bloomProbes]uint64 {
	block := hash * bloomBlock
	return [...]uint64{block | hash>>24%bloomBlock, block | hash>>33%bloomBlock, block | hash>>42%bloomBlock}
}

func newGeneration(owner *ids, first entry, previous *generation) *generation {
	g := &generation{owner: owner, run: run{firstOffset: first.offset, firstTime: first.time}}
	slots := minSlots
	if previous != nil && previous.isFull() { // then this one will probably fill too
		slots, g.packed = len(previous.slots), make([]byte, 0, len(previous.packed)+len(previous.packed)/16)
	}
	g.slots = make([]uint32, slots)
	owner.budget.enrol(g)
	g.charge()
	return g
}

func (g *generation) isFull() bool { return g.count == generationIDs || len(g.packed) > maxPacked }

// takes reports whether e can be added, if the generation may span so many milliseconds.
func (g *generation) takes(e entry, span int64) bool {
	return !g.isFull() && e.offset-g.firstOffset <= math.MaxUint32 &&
		e.time >= g.lastTime && uint64(e.time-g.firstTime) <= uint64(min(span, math.MaxUint32))
}

// slot returns the slot that holds id, or else the empty one where it belongs.
func (g *generation) slot(id []byte, hash uint64) *uint32 {
	tag, mask := slotTag(hash), uint64(len(g.slots)-1)
	for i := hash; ; i++ {
		slot := &g.slots[i&mask]
		if *slot == 0 || *slot&^positionMask == tag && bytes.Equal(g.id(slotPosition(*slot)), id) {
			return slot
		}
	}
}

func (g *generation) index(id []byte, hash uint64, position int) {
	*g.slot(id, hash) = slotTag(hash) | uint32(position+1)
}

func (g *generation) add(e entry, hash uint64) {
	position := len(g.packed)
	if size := entryHeader + len(e.id); position+size > cap(g.packed) {
		g.packed = slices.Grow(g.packed, max(size, position/2))
		g.charge()
	}
	if 2*g.count == len(g.slots) {
		g.growSlots()
	}
	g.packed = le.AppendUint32(le.AppendUint32(g.packed, uint32(e.offset-g.firstOffset)), uint32(e.time-g.firstTime))
	g.packed = append(append(g.packed, byte(len(e.id))), e.id...)
	g.index(e.id, hash, position)
	g.count, g.lastTime = g.count+1, e.time
}

func (g *generation) growSlots() {
	g.slots = make([]uint32, 2*len(g.slots))
	for position, e := range g.all() {
		g.index(e.id, g.owner.budget.hash(e.id), position)
	}
	g.charge()
}

func (g *generation) seal() {
	size := max(bloomBlock, uint(1)<<bits.Len(uint(g.count*bloomBitsPerID-1)))
	g.bloom = bloom.New(size, bloomProbes)
	set := g.bloom.BitSet()
	for _, e := range g.all() {
		for _, bit := range bloomBits(g.owner.budget.hash(e.id)) {
			set.Set(uint(bit) & (size - 1))
		}
	}
	g.charge()
}

// charge tells the Budget how large the generation now is.
func (g *generation) charge() {
	size := int64(fixedCost + cap(g.packed) + 4*len(g.slots))
	if g.bloom != nil {
		size += int64(g.bloom.Cap() / 8)
	}
	g.owner.budget.used.Add(size - g.charged)
	g.charged = size
}
