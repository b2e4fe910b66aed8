package engine

import (
	"slices"
	"testing"

	"github.com/imagomq/imago/engine/lookup"
)

// UseSmallIndexes makes the brokers that a test then starts index in small pieces, with hashes of so
// many bits and bloom filters of so many for each term.
func UseSmallIndexes(t *testing.T, hashBits, bloomBits int) {
	usual := indexing
	t.Cleanup(func() { indexing = usual })
	indexing.Limits = lookup.Limits{PieceTerms: 60, PieceBytes: 1 << 10, DigestPieces: 3, Files: 8, HashBits: hashBits, BloomBits: bloomBits}
	indexing.upkeepLag, indexing.findLag = 2<<10, 300
}

// KeysAreIndexed reports whether a look-up would find no more to index.
func (t *Topic) KeysAreIndexed() bool {
	return !slices.ContainsFunc(t.Local(), func(p *Partition) bool { return p.Backlog(p.keys.End()) >= indexing.findLag })
}
