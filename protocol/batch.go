package protocol

import (
	"encoding/binary"
	"hash/crc32"
)

// Batch is a run of messages with consecutive offsets. The same bytes go from the producer to the
// disk, the replicas and the readers; the broker only stamps the header. Integers are little-endian.
//
//	 0  u32  CRC-32C of the rest of the header
//	 4  u32  size of the batch, header included
//	 8  u32  CRC-32C of the body, as stored
//	12  u32  count of messages
//	16  u64  offset of the first message          \
//	24  i64  time stored, Unix milliseconds        > stamped by the broker
//	32  u32  epoch of the master that stored it   /
//	36  u8   format version
//	37  u8   codec
//	38  u16  flags
//	40  u64  producer                             \
//	48  u64  sequence                              \ see Origin
//	56  u64  serial                                /
//	64  u32  version of the key map               /  once stored, the log's mark
//	68  u32  size of the body once decompressed
//	72       body: the records (see Message), compressed as one by the codec
//
// The header has its own checksum so that stamping costs the same for any size, and so that a reader
// can step over a damaged body.
type Batch []byte

// HeaderSize is the size of a batch's header.
const HeaderSize = 72

const (
	batchVersion = 1

	atSize, atBodySum, atCount         = 4, 8, 12
	atOffset, atTime, atEpoch          = 16, 24, 32
	atVersion, atCodec, atFlags        = 36, 37, 38
	atProducer, atSequence, atSerial   = 40, 48, 56
	atKeyVersion, atDecompressedLength = 64, 68
)

// Flags say what a batch holds, so that most batches are never looked into.
type Flags uint16

// A Has flag may be set though no message has that field, but never the reverse.
const (
	HasKeys Flags = 1 << iota
	HasTags
	HasIDs
	HasHeaders
	Delayed // every message has a due time; without this flag none has
	chained // see Origin.Chained

	knownFlags = chained<<1 - 1
)

// Origin says who sent a batch, so that a retry is stored once. The zero value asks for no such check.
type Origin struct {
	// Producer is a random number. Those from FirstMover up belong to the broker's own moves.
	Producer uint64
	// Sequence counts the producer's batches for one log, from 1. A batch is a retry if its
	// sequence is not above the last one stored.
	Sequence uint64
	// Chained means that the batch numbered Sequence-1 was unanswered when this one was sent, so
	// this one is refused unless that one is stored.
	Chained bool
	// Serial numbers the first message among all of the producer's, from 1. With Producer it
	// identifies a message even when a retry takes it to another shard.
	Serial uint64
	// KeyVersion is the Route.KeyVersion by which the messages were placed, or 0 if none was used.
	KeyVersion uint32
}

// FirstMover is the lowest producer number of those that a client may not use.
const FirstMover = 1 << 63

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Checksum is the CRC-32C that guards everything that imago stores.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// FirstBatch returns the batch at the start of data, if its header is sound and all of it is there.
// It does not read the body: see BodyIntact.
func FirstBatch(data []byte) (Batch, bool) {
	if len(data) < HeaderSize || data[atVersion] != batchVersion {
		return nil, false
	}
	size := uint64(le.Uint32(data[atSize:]))
	if size < HeaderSize || size > uint64(len(data)) || le.Uint32(data) != Checksum(data[atSize:HeaderSize]) {
		return nil, false
	}
	b := Batch(data[:size:size])
	return b, b.Count() > 0
}

// BodyIntact reports whether the body matches its checksum.
func (b Batch) BodyIntact() bool { return le.Uint32(b[atBodySum:]) == Checksum(b[HeaderSize:]) }

// Size is the size of the batch as its header gives it.
func (b Batch) Size() int { return int(le.Uint32(b[atSize:])) }

// Count is the number of messages.
func (b Batch) Count() int { return int(le.Uint32(b[atCount:])) }

// Offset is the offset of the first message.
func (b Batch) Offset() uint64 { return le.Uint64(b[atOffset:]) }

// Next is the offset after the last message.
func (b Batch) Next() uint64 { return b.Offset() + uint64(b.Count()) }

// Time is when the batch was stored, in Unix milliseconds. It never decreases along a log.
func (b Batch) Time() int64 { return int64(le.Uint64(b[atTime:])) }

// Epoch is the epoch of the master that stored the batch.
func (b Batch) Epoch() uint32 { return le.Uint32(b[atEpoch:]) }

// Codec is how the body is compressed.
func (b Batch) Codec() Codec { return Codec(b[atCodec]) }

// Has reports whether any of the flags is set.
func (b Batch) Has(f Flags) bool { return b.flags()&f != 0 }

func (b Batch) flags() Flags { return Flags(le.Uint16(b[atFlags:])) }

// RecordsSize is the size of the body once decompressed.
func (b Batch) RecordsSize() int { return int(le.Uint32(b[atDecompressedLength:])) }

// Origin says who sent the batch.
func (b Batch) Origin() Origin {
	return Origin{
		Producer:   le.Uint64(b[atProducer:]),
		Sequence:   le.Uint64(b[atSequence:]),
		Chained:    b.Has(chained),
		Serial:     le.Uint64(b[atSerial:]),
		KeyVersion: le.Uint32(b[atKeyVersion:]),
	}
}

// Serial identifies one of the batch's messages among all of its producer's. It is 0 if they have no numbers.
func (b Batch) Serial(offset uint64) (producer, serial uint64) {
	if serial = le.Uint64(b[atSerial:]); serial != 0 {
		serial += offset - b.Offset()
	}
	return le.Uint64(b[atProducer:]), serial
}

// SetOrigin rewrites the batch's origin in place.
func (b Batch) SetOrigin(o Origin) {
	flags := b.flags() &^ chained
	if o.Chained {
		flags |= chained
	}
	le.PutUint16(b[atFlags:], uint16(flags))
	le.PutUint64(b[atProducer:], o.Producer)
	le.PutUint64(b[atSequence:], o.Sequence)
	le.PutUint64(b[atSerial:], o.Serial)
	le.PutUint32(b[atKeyVersion:], o.KeyVersion)
	b.sumHeader()
}

// Stamp gives the batch its place in a log.
func (b Batch) Stamp(offset uint64, unixMilli int64, epoch uint32) {
	le.PutUint64(b[atOffset:], offset)
	le.PutUint64(b[atTime:], uint64(unixMilli))
	le.PutUint32(b[atEpoch:], epoch)
	b.sumHeader()
}

// MarkPosition is where in the header a stored batch has its Mark.
const MarkPosition = atKeyVersion

// Mark tells which log stored the batch. It takes the place of Origin.KeyVersion, whose work is done.
func (b Batch) Mark() uint32 { return le.Uint32(b[MarkPosition:]) }

// SetMark rewrites the mark in place.
func (b Batch) SetMark(mark uint32) {
	le.PutUint32(b[MarkPosition:], mark)
	b.sumHeader()
}

func (b Batch) sumHeader() { le.PutUint32(b, Checksum(b[atSize:HeaderSize])) }

// describeBody fills in what the header says of the body.
func (b Batch) describeBody(count int, codec Codec, recordsSize int) {
	le.PutUint32(b[atSize:], uint32(len(b)))
	le.PutUint32(b[atBodySum:], Checksum(b[HeaderSize:]))
	le.PutUint32(b[atCount:], uint32(count))
	b[atVersion], b[atCodec] = batchVersion, byte(codec)
	le.PutUint32(b[atDecompressedLength:], uint32(recordsSize))
	b.sumHeader()
}

// Records returns the batch's records. A compressed body is unpacked into *scratch, which grows to
// fit; any other is returned in place.
func (b Batch) Records(scratch *[]byte) (Records, error) {
	if b.Codec() == Uncompressed {
		return Records(b[HeaderSize:]), nil
	}
	records, err := b.Codec().decompress(*scratch, b[HeaderSize:], b.RecordsSize())
	if err != nil {
		return nil, Corrupt.Errorf("the batch does not decompress: %v", err)
	}
	*scratch = records
	return records, nil
}

// AppendPart appends to dst an uncompressed batch of some of b's messages: the count records given,
// of which the first has this offset.
func (b Batch) AppendPart(dst []byte, offset uint64, count int, records Records) []byte {
	start := len(dst)
	dst = append(append(dst, b[:HeaderSize]...), records...)
	part := Batch(dst[start:])
	_, serial := b.Serial(offset)
	le.PutUint64(part[atSerial:], serial)
	le.PutUint64(part[atOffset:], offset)
	part.describeBody(count, Uncompressed, len(records))
	return dst
}

// ValidateBatch checks every byte of a batch from a client, and holds its messages to the limits.
func ValidateBatch(data []byte, maxPayload int, scratch *[]byte) (Batch, error) {
	b, ok := FirstBatch(data)
	switch {
	case !ok || len(b) != len(data) || b.flags()&^knownFlags != 0:
		return nil, Corrupt.Errorf("the batch's header is damaged or of another version, or its size is not the request's")
	case !b.BodyIntact():
		return nil, Corrupt.Errorf("the batch's body fails its checksum; nothing was stored")
	case b.Count() > MaxBatchCount:
		return nil, TooLarge.Errorf("the batch has %d messages, and the limit is %d", b.Count(), MaxBatchCount)
	case b.RecordsSize() > MaxBatch(maxPayload):
		return nil, oversized("decompressed batch", b.RecordsSize(), MaxBatch(maxPayload))
	}
	records, err := b.Records(scratch)
	if err != nil {
		return nil, err
	}
	size, count, flags := len(records), 0, b.flags()
	for m := new(Message); records.Next(m); count++ {
		if err := m.Check(maxPayload); err != nil {
			return nil, err
		}
		if own := m.flags(); own&^flags != 0 || own&Delayed != flags&Delayed {
			return nil, Corrupt.Errorf("the batch's flags do not describe its message %d", count)
		}
	}
	if len(records) > 0 || count != b.Count() || size != b.RecordsSize() {
		return nil, Corrupt.Errorf("the batch's records do not match the count and size in its header")
	}
	return b, nil
}
