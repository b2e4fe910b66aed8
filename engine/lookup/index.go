// Package lookup owns the indexes that say where in a log a key, an id or a tag may be. They are
// derived from committed batches, and only ever narrow a scan: whatever they do not cover, or cannot
// vouch for, is reported as a place to look.
//
// An Index is a chain of pieces, each an immutable file that covers a stretch of one segment. A new
// piece absorbs the small ones before it, so a segment has few however slowly it was written.
//
// It imports protocol, engine/disk and engine/log.
package lookup

import (
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
)

// Limits size a broker's indexes.
type Limits struct {
	PieceTerms int // a piece ends at the batch that brings it to this many
	PieceBytes int // of the log that are read to make one piece
	Mappings   int // pieces open at once
	HashBits   int // at most 40
	BloomBits  int // for each term
}

// DefaultLimits make a bloom filter wrong about once in sixty, and the table behind it once in a million.
var DefaultLimits = Limits{PieceTerms: 1 << 20, PieceBytes: 128 << 20, Mappings: 4096, HashBits: hashBits, BloomBits: 10}

// Indexes is what the indexes of one store share.
type Indexes struct {
	store    *log.Store
	limits   Limits
	open     *disk.Cache[*table]
	building chan struct{} // bounds the memory of pieces being made
}

// New returns the indexes of a store.
func New(store *log.Store, limits Limits) *Indexes {
	return &Indexes{store, limits, disk.NewCache[*table](limits.Mappings), make(chan struct{}, 2)}
}

// Close unmaps every piece.
func (all *Indexes) Close() { all.open.CloseAll() }

// Index is the index of one log. It is safe for concurrent use.
type Index struct {
	all    *Indexes
	log    *log.Log
	pieces atomic.Pointer[[]*piece] // in order, with no gaps; replaced, never changed
	faulty atomic.Bool              // a piece may be marked bad

	mu     sync.Mutex // one Extend at a time
	listed bool
	saved  []uint64 // where the files begin that are not yet in the chain, in order
}

// Of makes the index of a log, which must have no other. It touches no file.
func (all *Indexes) Of(l *log.Log) *Index { return &Index{all: all, log: l} }

// Close unmaps the pieces of a log that is deleted.
func (x *Index) Close() { drop(x.chain()) }

func (x *Index) chain() []*piece {
	if pieces := x.pieces.Load(); pieces != nil {
		return *pieces
	}
	return nil
}

// after returns the pieces that end after an offset.
func after(pieces []*piece, offset uint64) []*piece {
	return pieces[sort.Search(len(pieces), func(i int) bool { return pieces[i].next > offset }):]
}

// rewound reports whether the log no longer holds what the pieces were made from. An offset and the
// epoch that wrote it identify all that comes before.
func (x *Index) rewound(pieces []*piece) bool {
	if len(pieces) > 0 && pieces[len(pieces)-1].next > x.log.Committed() {
		return true
	}
	for _, p := range slices.Backward(pieces) {
		if p.isGap() {
			continue
		}
		for _, start := range slices.Backward(x.log.Epochs()) {
			if start.Offset < p.next {
				return start.Epoch != p.epoch
			}
		}
		return true
	}
	return false
}

// Span stands for the batches that hold any offset from From up to Until.
type Span struct{ From, Until uint64 }

// maxSpans bounds the answer of one Search.
const maxSpans = 1024

// Search returns, in order, the first places between two offsets at which a term may be, and the
// offset from which to search for more. For a tag they are whole pieces. It may wait for the disk.
func (x *Index) Search(term Term, from, until uint64) (spans []Span, next uint64) {
	pieces := after(x.chain(), from)
	if x.rewound(pieces) {
		pieces = nil
	}
	for _, p := range pieces {
		if from >= until || p.from > from {
			break
		}
		end := min(p.next, until)
		hits, sure := x.probe(p, term)
		if !sure || term.field == Tag && len(hits) > 0 {
			return []Span{{from, end}}, end
		}
		for i, hit := range hits {
			if hit >= end {
				break
			}
			if i+1 < len(hits) && hits[i+1] <= from {
				continue // only the last batch that begins before from can reach it
			}
			if hit = max(hit, from); len(spans) == maxSpans {
				return spans, hit
			}
			spans = append(spans, Span{hit, hit + 1})
		}
		if from = end; len(spans) > 0 {
			return spans, end
		}
	}
	if from < until {
		spans = []Span{{from, until}}
	}
	return spans, until
}

// probe returns where the batches of a piece begin that may have a term.
func (x *Index) probe(p *piece, term Term) (offsets []uint64, sure bool) {
	if p.isGap() {
		return nil, false
	}
	if p.terms == 0 {
		return nil, true
	}
	err := x.use(p, func(t *table) (err error) {
		offsets, err = t.find(term)
		return err
	})
	return offsets, err == nil
}

// use calls read with a piece's file, and marks the piece to be made again if that fails.
func (x *Index) use(p *piece, read func(*table) error) error {
	held, err := x.all.open.Acquire(&p.slot, func() (*table, error) { return openTable(x.all.store.FS(), x.path(p.segment, p.from)) })
	if err == nil {
		defer held.Release()
		if err = disk.ErrDamaged; held.Value.header == p.header {
			err = disk.Guard(func() error { return read(held.Value) })
		}
	}
	if err != nil {
		p.bad.Store(true)
		x.faulty.Store(true)
	}
	return err
}

// piece is a link of the chain.
type piece struct {
	header
	segment uint64
	slot    disk.Slot[*table]
	bad     atomic.Bool
}

// isGap reports whether the piece stands for damage in the log, and so has no file.
func (p *piece) isGap() bool { return p.bloomWords == 0 }

func drop(pieces []*piece) {
	for _, p := range pieces {
		p.slot.Drop()
	}
}

// End is the offset up to which the index is believed to be sound.
func (x *Index) End() uint64 {
	pieces := x.chain()
	if len(pieces) == 0 || x.faulty.Load() || x.rewound(pieces) {
		return 0
	}
	return pieces[len(pieces)-1].next
}
