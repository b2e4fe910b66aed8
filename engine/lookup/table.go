package lookup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

var le = binary.LittleEndian

// table is a piece's file, mapped. Integers are little-endian.
//
//	 0  u32  CRC-32C of all from here to the entries
//	 4  u32  format
//	 8  u64  first offset
//	16  u64  next offset
//	24  u32  header checksum of the last batch, which ties the file to its segment
//	28  u32  epoch of the last batch
//	32  u32  count of entries
//	36  u32  words of the bloom filter
//	40       the bloom filter, as u64s in the machine's order
//	         for each bucket: u32 count of entries up to its end, u32 CRC-32C of its entries
//	         the entries, by bucket, and within one in the order of the log
//
// The high bits of a hash choose its bucket, which is checked each time that it is read.
type table struct {
	disk.Mapping
	header
	bloom            *bloom.BloomFilter
	buckets, entries []byte
}

type header struct {
	from, next        uint64
	lastBatch, epoch  uint32
	terms, bloomWords uint32
}

const (
	format      = 1
	headerSize  = 40
	bloomHashes = 3
	bucketTerms = 512 // at most, on average
)

func (h header) bucketBits() int { return bits.Len32(h.terms / bucketTerms) }

func (h header) bucketOf(entry uint64) uint64 { return entry >> (64 - h.bucketBits()) }

// layout gives the positions of the buckets, the entries and the end.
func (h header) layout() (buckets, entries, size int) {
	buckets = headerSize + 8*int(h.bloomWords)
	entries = buckets + 8<<h.bucketBits()
	return buckets, entries, entries + 8*int(h.terms)
}

// over lays a table over the bytes of a file. The bloom filter works in place, and so takes no heap.
func (h header) over(data []byte) *table {
	buckets, entries, _ := h.layout()
	words := unsafe.Slice((*uint64)(unsafe.Pointer(&data[headerSize])), h.bloomWords)
	return &table{header: h, bloom: bloom.From(words, bloomHashes), buckets: data[buckets:entries], entries: data[entries:]}
}

// encode makes a file of as many entries as the header says, by a counting sort.
func (h header) encode(entries []uint64) []byte {
	_, checked, size := h.layout()
	data := make([]byte, 4, size)
	data = le.AppendUint64(le.AppendUint64(le.AppendUint32(data, format), h.from), h.next)
	for _, field := range []uint32{h.lastBatch, h.epoch, h.terms, h.bloomWords} {
		data = le.AppendUint32(data, field)
	}
	data = data[:size]
	t := h.over(data)

	filled := make([]uint32, 1<<h.bucketBits()+1)
	var hash [8]byte
	for _, entry := range entries {
		filled[h.bucketOf(entry)+1]++
		le.PutUint64(hash[:], entry&^positionMask)
		t.bloom.Add(hash[:])
	}
	for i := 1; i < len(filled); i++ {
		filled[i] += filled[i-1]
	}
	for _, entry := range entries {
		at := &filled[h.bucketOf(entry)]
		le.PutUint64(t.entries[8**at:], entry)
		*at++
	}
	start := uint32(0)
	for i, end := range filled[:len(filled)-1] {
		le.PutUint32(t.buckets[8*i:], end)
		le.PutUint32(t.buckets[8*i+4:], protocol.Checksum(t.entries[8*start:8*end]))
		start = end
	}
	le.PutUint32(data, protocol.Checksum(data[4:checked]))
	return data
}

func decode(data []byte) (*table, error) {
	if len(data) < headerSize || le.Uint32(data[4:]) != format {
		return nil, disk.ErrDamaged
	}
	h := header{le.Uint64(data[8:]), le.Uint64(data[16:]), le.Uint32(data[24:]), le.Uint32(data[28:]), le.Uint32(data[32:]), le.Uint32(data[36:])}
	_, checked, size := h.layout()
	if size != len(data) || h.bloomWords == 0 || le.Uint32(data) != protocol.Checksum(data[4:checked]) {
		return nil, disk.ErrDamaged
	}
	return h.over(data), nil
}

func openTable(fsys disk.FS, name string) (t *table, err error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	mapping, err := f.Map(max(1, int(size)))
	if err != nil {
		return nil, err
	}
	err = disk.Guard(func() (err error) {
		t, err = decode(mapping.Bytes()[:size])
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), mapping.Close())
	}
	t.Mapping = mapping
	return t, nil
}

func (t *table) bucket(i uint64) ([]byte, error) {
	start, end := 0, 8*int(le.Uint32(t.buckets[8*i:]))
	if i > 0 {
		start = 8 * int(le.Uint32(t.buckets[8*i-8:]))
	}
	if start > end || end > len(t.entries) || protocol.Checksum(t.entries[start:end]) != le.Uint32(t.buckets[8*i+4:]) {
		return nil, disk.ErrDamaged
	}
	return t.entries[start:end], nil
}

// find returns the offsets of a term's entries, in order.
func (t *table) find(term Term) (offsets []uint64, err error) {
	if !t.bloom.TestLocations(term.locations) {
		return nil, nil
	}
	entries, err := t.bucket(t.bucketOf(term.hash))
	for ; len(entries) > 0; entries = entries[8:] {
		entry := le.Uint64(entries)
		// An entry out of order is a repeat, or a tag's whose hash collides.
		offset := t.from + entry&positionMask
		if entry&^positionMask == term.hash && (len(offsets) == 0 || offset > offsets[len(offsets)-1]) {
			offsets = append(offsets, offset)
		}
	}
	return offsets, err
}

// appendEntries appends all entries, as they would be in a piece that begins at from.
func (t *table) appendEntries(dst []uint64, from uint64) ([]uint64, error) {
	for i := range uint64(1) << t.bucketBits() {
		entries, err := t.bucket(i)
		if err != nil {
			return nil, err
		}
		for ; len(entries) > 0; entries = entries[8:] {
			dst = append(dst, le.Uint64(entries)+t.from-from)
		}
	}
	return dst, nil
}
