// Package lookup owns the indexes that say where in a log a key, an id or a tag may be. They are
// derived from committed batches, and only ever narrow a scan: whatever they do not cover, or cannot
// vouch for, is reported as a place to look.
//
// An Index is a row of pieces, each an immutable file that covers a stretch of one segment. A new
// piece absorbs the small ones before it, so a segment has few however slowly it was written. Older
// pieces are also summed up in digests, so that a search reads few files.
//
// It imports protocol, engine/disk and engine/log.
package lookup

import (
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
)

// Limits size a broker's indexes.
type Limits struct {
	PieceTerms   int // a piece ends at the batch that brings it to this many
	PieceBytes   int // of the log that are read to make one piece
	DigestPieces int // in one digest
	Files        int // open at once
	HashBits     int // at most 40
	BloomBits    int // for each term
}

// DefaultLimits make a bloom filter wrong about once in two hundred, and the table behind it once in a million.
var DefaultLimits = Limits{PieceTerms: 1 << 20, PieceBytes: 128 << 20, DigestPieces: 16, Files: fileShare(), HashBits: hashBits, BloomBits: 14}

// fileShare leaves nearly all of the process's descriptors to connections and segments.
func fileShare() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // else the usual one holds
	return int(min(1+limit.Cur/32, 4096))
}

// Indexes is what the indexes of one store share.
type Indexes struct {
	store  *log.Store
	limits Limits
	open   *disk.Cache[disk.File]
}

// New returns the indexes of a store.
func New(store *log.Store, limits Limits) *Indexes {
	return &Indexes{store, limits, disk.NewCache[disk.File](limits.Files)}
}

// CloseIdle closes the files that have not been read since the last call.
func (all *Indexes) CloseIdle() { all.open.CloseIdle() }

// Close closes every file.
func (all *Indexes) Close() { all.open.CloseAll() }

// Index is the index of one log. It is safe for concurrent use.
type Index struct {
	all    *Indexes
	log    *log.Log
	mu     sync.Mutex               // one change at a time
	pieces atomic.Pointer[[]*piece] // in order; replaced, never changed; nil until Load
}

// piece is the index of a stretch of one segment.
type piece struct {
	header
	file
	segment  uint64
	digest   atomic.Pointer[digest]
	isDamage bool // it stands for damage in the log, and has no file
}

// after returns the pieces that end after an offset.
func after(pieces []*piece, offset uint64) []*piece {
	return pieces[sort.Search(len(pieces), func(i int) bool { return pieces[i].Next > offset }):]
}

// Of makes the index of a log, which must have no other. It touches no file.
func (all *Indexes) Of(l *log.Log) *Index { return &Index{all: all, log: l} }

// Close closes the files of a log that is deleted.
func (x *Index) Close() { x.Expire(math.MaxUint64) }

// Expire closes the files that retention has passed, so that their space comes back.
func (x *Index) Expire(first uint64) {
	if pieces := x.pieces.Load(); pieces != nil {
		for _, p := range (*pieces)[:len(*pieces)-len(after(*pieces, first))] {
			if p.slot.Drop(); p.soundDigest() != nil {
				p.digest.Load().slot.Drop()
			}
		}
	}
}

// current returns the pieces, unless they are not loaded or the log no longer holds what they were
// made from. An offset and the epoch that wrote it identify all that comes before.
func (x *Index) current() (_ []*piece, ok bool) {
	loaded := x.pieces.Load()
	if loaded == nil {
		return nil, false
	}
	pieces := *loaded
	if len(pieces) > 0 && pieces[len(pieces)-1].Next > x.log.Bounds().Written {
		return nil, false
	}
	for _, p := range slices.Backward(pieces) {
		if p.isDamage {
			continue
		}
		if x.epochAt(p.Next-1) != p.Epoch {
			return nil, false
		}
		break
	}
	return pieces, true
}

func (x *Index) epochAt(offset uint64) uint32 {
	for _, start := range slices.Backward(x.log.Epochs()) {
		if start.Offset <= offset {
			return start.Epoch
		}
	}
	return math.MaxUint32
}

// End is the first offset that lacks a piece which is believed to be sound.
func (x *Index) End() uint64 {
	pieces, _ := x.current()
	return endOf(pieces, x.log.Bounds().First)
}

func endOf(pieces []*piece, from uint64) uint64 {
	for _, p := range after(pieces, from) {
		if p.From > from || p.bad.Load() {
			break
		}
		from = p.Next
	}
	return from
}
