package lookup

import (
	"github.com/zeebo/xxh3"

	"github.com/imagomq/imago/protocol"
)

// Field is a part of a message that is indexed.
type Field uint8

// The fields.
const (
	Key Field = iota
	ID
	Tag
)

// Of returns the field of a message.
func (f Field) Of(m *protocol.Message) []byte {
	switch f {
	case Key:
		return m.Key
	case ID:
		return m.ID
	default:
		return m.Tag
	}
}

// Term is a field's value, hashed once for any number of searches.
type Term struct {
	field Field
	hash  uint64
}

// Term prepares a value for Index.Search.
func (all *Indexes) Term(field Field, value []byte) Term {
	return Term{field, all.hash(field, value)}
}

// An entry is a u64: a term's hash in the high bits, and in the low ones how far into the piece its
// batch begins. A tag's entry always says 0, as a tag is in too many batches to list.
const (
	hashBits     = 40
	positionBits = 64 - hashBits
	positionMask = 1<<positionBits - 1
)

// mixer is odd, and multiplying by it stirs every bit into the high ones.
const mixer = 0x9e3779b97f4a7c15

func (all *Indexes) hash(field Field, value []byte) uint64 {
	return (xxh3.Hash(value) + uint64(field)*mixer) &^ (1<<(64-all.limits.HashBits) - 1)
}

// gatherer collects the entries of batches.
type gatherer struct {
	all     *Indexes
	entries []uint64
	recent  [1 << 12]uint64 // drops most repeats; each is an entry's complement, so that zero is empty
	scratch []byte
}

func (g *gatherer) addBatch(b protocol.Batch, position uint64) error {
	if !b.Has(protocol.HasKeys | protocol.HasIDs | protocol.HasTags) {
		return nil
	}
	records, err := b.Records(&g.scratch)
	if err != nil {
		damage := protocol.AsError(err, protocol.Corrupt)
		damage.Next = b.Next()
		return damage
	}
	var m protocol.Message
	for records.Next(&m) {
		g.add(Key, m.Key, position)
		g.add(ID, m.ID, position)
		g.add(Tag, m.Tag, 0)
	}
	return nil
}

func (g *gatherer) add(field Field, value []byte, position uint64) {
	if len(value) == 0 {
		return
	}
	entry := g.all.hash(field, value) | position
	if seen := &g.recent[entry>>positionBits%uint64(len(g.recent))]; *seen != ^entry {
		*seen, g.entries = ^entry, append(g.entries, entry)
	}
}
