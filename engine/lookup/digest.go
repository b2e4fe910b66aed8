package lookup

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/imagomq/imago/engine/disk"
)

// digest holds copies of several pieces' headers and summaries, so arranged that one read serves for
// all of them. That keeps a look-up quick when a long log's index is not in memory.
//
//	the header of each piece
//	for each stripe, which is a range of hashes: the summaries of each piece's buckets in that range
//
// The copies carry their own checksums. Without its digest, a piece is read from its own file.
type digest struct {
	file
	stripeBits, stripeSize int
	start                  int            // of the first stripe
	at                     map[uint64]int // in a stripe, by the first offset of a piece
}

func (d *digest) layOut(headers []header) (size int) {
	terms := 0
	for _, h := range headers {
		terms += int(h.Terms)
	}
	d.stripeBits, d.start, d.at = bucketBits(terms/len(headers)), len(headers)*headerSize, map[uint64]int{}
	for _, h := range headers {
		_, count := d.bucketsIn(0, &h)
		d.at[h.From], d.stripeSize = d.stripeSize, d.stripeSize+count*h.summarySize()
	}
	return d.stripeAt(1 << d.stripeBits)
}

func (d *digest) stripeAt(stripe int) int { return d.start + stripe*d.stripeSize }

func (d *digest) bucketsIn(stripe int, h *header) (first, count int) {
	return stripe * h.buckets() >> d.stripeBits, max(1, h.buckets()>>d.stripeBits)
}

// soundDigest returns nil if the piece has none.
func (p *piece) soundDigest() *digest {
	if d := p.digest.Load(); d != nil && !d.bad.Load() {
		return d
	}
	return nil
}

// readHeaders reads those of a digest with so many bytes.
func (all *Indexes) readHeaders(d *digest, size int64) ([]header, error) {
	headers := make([]header, all.limits.DigestPieces)
	return headers, all.use(&d.file, func(r io.ReaderAt) error {
		data, err := readRange(r, 0, len(headers)*headerSize)
		for i := 0; i < len(headers) && err == nil; i++ {
			err = headers[i].decode(data[i*headerSize:][:headerSize])
		}
		if err == nil && int64(d.layOut(headers)) != size {
			return disk.ErrDamaged
		}
		return err
	})
}

// stripe is the part of a digest that one search last read.
type stripe struct {
	of   *digest
	data []byte
}

// summaryFor returns a piece's summary for a hash, or nil if its digest cannot give it.
func (s *stripe) summaryFor(all *Indexes, p *piece, hash uint64) summary {
	d := p.soundDigest()
	if d == nil {
		return nil
	}
	number := highBits(hash, d.stripeBits)
	if s.of != d {
		err := all.use(&d.file, func(r io.ReaderAt) (err error) {
			s.data, err = readRange(r, d.stripeAt(number), d.stripeAt(number+1))
			return err
		})
		if s.of = d; err != nil {
			return nil
		}
	}
	first, _ := d.bucketsIn(number, &p.header)
	bucket := p.bucketOf(hash)
	found := summary(s.data[d.at[p.From]+(bucket-first)*p.summarySize():][:p.summarySize()])
	if p.check(found, bucket) != nil {
		_ = all.remove(&d.file) // if it stays, it fails again
		return nil
	}
	return found
}

// digestSealed makes digests of the pieces that lack one, and that will absorb no more.
func (x *Index) digestSealed(pieces []*piece) error {
	var members []*piece
	for _, p := range pieces {
		if p.isDamage || p.soundDigest() != nil || p.segment == pieces[len(pieces)-1].segment {
			continue
		}
		if members = append(members, p); len(members) == x.all.limits.DigestPieces {
			if err := x.writeDigest(members); err != nil {
				return err
			}
			members = nil
		}
	}
	return nil
}

func (x *Index) writeDigest(members []*piece) error {
	d, headers := new(digest), make([]header, len(members))
	for i, p := range members {
		headers[i] = p.header
	}
	d.path = x.path(members[len(members)-1].segment, members[0].From, digestSuffix)
	d.layOut(headers)
	err := x.all.write(&d.file, func(w *bufio.Writer) error {
		err := binary.Write(w, le, headers)
		for i := 0; i < len(members)<<d.stripeBits && err == nil; i++ {
			p := members[i%len(members)]
			first, count := d.bucketsIn(i/len(members), &p.header)
			err = x.all.use(&p.file, func(r io.ReaderAt) error {
				summaries, err := readRange(r, p.summaryAt(first), p.summaryAt(first+count))
				_, _ = w.Write(summaries)
				return err
			})
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, p := range members {
		p.digest.Store(d)
	}
	return nil
}
