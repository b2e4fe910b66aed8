package lookup

import (
	"encoding/binary"
	"io"
	"math/bits"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

var le = binary.LittleEndian

// header begins a piece's file, which is a hash table. Integers are little-endian.
//
//	the header
//	for each bucket, a summary:
//	    u32  CRC-32C of the rest of the summary, plus the header's and the bucket's number
//	    u32  index of its first entry
//	    u32  index after its last
//	    u32  CRC-32C of its entries
//	         a bloom filter of their hashes
//	the entries, by bucket, and within one in the order of the log
//
// The high bits of a hash choose its bucket. Each part is checked as it is read, so a term that
// is absent costs one small read, whatever the size of the file.
type header struct {
	Checksum   uint32 // CRC-32C of the other fields
	Format     uint32
	From, Next uint64
	// The header checksums of the batch before the piece, or 0, and of its last tie it to its log.
	BatchBefore, LastBatch uint32
	Epoch                  uint32 // of the last batch
	Terms                  uint32
	BloomSize              uint32 // bytes in each bucket's filter
}

const (
	format      = 3
	headerSize  = 44
	bloomAt     = 16  // in a summary
	bucketTerms = 128 // at most, on average
	entrySize   = 8
)

func bucketBits(terms int) int { return bits.Len(uint(terms / bucketTerms)) }

func highBits(hash uint64, count int) int { return int(hash >> (64 - count)) }

func (h *header) buckets() int { return 1 << bucketBits(int(h.Terms)) }

func (h *header) bucketOf(hash uint64) int { return highBits(hash, bucketBits(int(h.Terms))) }

func (h *header) summarySize() int { return bloomAt + int(h.BloomSize) }

func (h *header) summaryAt(bucket int) int { return headerSize + bucket*h.summarySize() }

func (h *header) entryAt(i uint32) int { return h.summaryAt(h.buckets()) + entrySize*int(i) }

func (h *header) size() int64 { return int64(h.entryAt(h.Terms)) }

// bloomBits are an entry's bits in a filter of so many bytes.
func bloomBits(entry uint64, size int) (set [4]int) {
	entry &^= positionMask
	for i := range set {
		entry *= mixer
		set[i] = int(entry >> 32 * uint64(8*size) >> 32)
	}
	return set
}

// encode completes the header, and makes a file of the entries by a counting sort.
func (h *header) encode(entries []uint64, bitsPerTerm int) []byte {
	h.Format, h.Terms = format, uint32(len(entries))
	buckets := h.buckets()
	h.BloomSize = uint32(len(entries)*bitsPerTerm/buckets/8 + 1)
	data, _ := binary.Append(make([]byte, 0, h.size()), le, h) // it fails only for a wrong type
	h.Checksum = protocol.Checksum(data[4:])
	le.PutUint32(data, h.Checksum)
	data = data[:cap(data)]

	filled, sorted := make([]uint32, buckets+1), data[h.entryAt(0):]
	for _, entry := range entries {
		filled[h.bucketOf(entry)+1]++
	}
	for i := range buckets {
		filled[i+1] += filled[i]
	}
	for _, entry := range entries {
		at := &filled[h.bucketOf(entry)]
		le.PutUint64(sorted[entrySize**at:], entry)
		*at++
	}
	start := uint32(0)
	for i, end := range filled[:buckets] {
		s, own := summary(data[h.summaryAt(i):h.summaryAt(i+1)]), sorted[entrySize*start:entrySize*end]
		le.PutUint32(s[4:], start)
		le.PutUint32(s[8:], end)
		le.PutUint32(s[12:], protocol.Checksum(own))
		for bloom := s[bloomAt:]; len(own) > 0; own = own[entrySize:] {
			for _, bit := range bloomBits(le.Uint64(own), len(bloom)) {
				bloom[bit>>3] |= 1 << (bit & 7)
			}
		}
		le.PutUint32(s, h.checksumOf(s, i))
		start = end
	}
	return data
}

// summary describes a bucket.
type summary []byte

func (h *header) checksumOf(s summary, bucket int) uint32 {
	return protocol.Checksum(s[4:]) + h.Checksum + uint32(bucket)
}

func (s summary) mayHave(hash uint64) bool {
	bloom := s[bloomAt:]
	for _, bit := range bloomBits(hash, len(bloom)) {
		if bloom[bit>>3]&(1<<(bit&7)) == 0 {
			return false
		}
	}
	return true
}

func (h *header) check(s summary, bucket int) error {
	if le.Uint32(s) != h.checksumOf(s, bucket) {
		return disk.ErrDamaged
	}
	return nil
}

// decode takes a header of another format for a damaged one, so that its piece is made again.
func (h *header) decode(data []byte) error {
	if _, err := binary.Decode(data, le, h); err != nil || h.Format != format || h.Checksum != protocol.Checksum(data[4:]) || h.BloomSize == 0 {
		return disk.ErrDamaged
	}
	return nil
}

// read reads the header of a file of so many bytes.
func (h *header) read(r io.ReaderAt, size int64) error {
	data, err := readRange(r, 0, headerSize)
	if err == nil && (h.decode(data) != nil || h.size() != size) {
		return disk.ErrDamaged
	}
	return err
}

func (h *header) readSummary(r io.ReaderAt, bucket int) (summary, error) {
	s, err := readRange(r, h.summaryAt(bucket), h.summaryAt(bucket+1))
	if err != nil {
		return nil, err
	}
	return s, h.check(s, bucket)
}

// eachEntry visits the entries of a bucket.
func (h *header) eachEntry(r io.ReaderAt, s summary, visit func(entry uint64)) error {
	start, end := le.Uint32(s[4:]), le.Uint32(s[8:])
	if start > end || end > h.Terms {
		return disk.ErrDamaged
	}
	entries, err := readRange(r, h.entryAt(start), h.entryAt(end))
	if err == nil && protocol.Checksum(entries) != le.Uint32(s[12:]) {
		return disk.ErrDamaged
	}
	for ; len(entries) > 0; entries = entries[entrySize:] {
		visit(le.Uint64(entries))
	}
	return err
}

// find returns the offsets of a hash's entries, in order.
func (h *header) find(r io.ReaderAt, hash uint64) (offsets []uint64, err error) {
	s, err := h.readSummary(r, h.bucketOf(hash))
	if err != nil || !s.mayHave(hash) {
		return nil, err
	}
	err = h.eachEntry(r, s, func(entry uint64) {
		// An entry out of order is a repeat, or a tag's whose hash collides.
		offset := h.From + entry&positionMask
		if entry&^positionMask == hash && (len(offsets) == 0 || offset > offsets[len(offsets)-1]) {
			offsets = append(offsets, offset)
		}
	})
	return offsets, err
}

// appendEntries appends all entries, as they would be in a piece that begins at from.
func (h *header) appendEntries(dst []uint64, r io.ReaderAt, from uint64) ([]uint64, error) {
	for bucket := range h.buckets() {
		s, err := h.readSummary(r, bucket)
		if err == nil {
			err = h.eachEntry(r, s, func(entry uint64) { dst = append(dst, entry+h.From-from) })
		}
		if err != nil {
			return nil, err
		}
	}
	return dst, nil
}
