package dedupe

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"

	"github.com/google/btree"
)

// DefaultBudget holds about five million ids of 20 bytes.
const DefaultBudget = 256 << 20

// Budget bounds the memory that all the States of a broker spend on ids. When it is spent, the oldest
// ids go, whichever partition has them. It is safe for concurrent use.
type Budget struct {
	limit    int64
	used     atomic.Int64
	seed     maphash.Seed // random, so that no publisher can choose ids that collide
	hashMask uint64       // tests clear bits of it to force collisions

	mu          sync.Mutex // taken after an ids' lock, never before
	generations *btree.BTreeG[*generation]
	serial      uint64
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget {
	const degree = 16
	older := func(a, b *generation) bool {
		return a.firstTime < b.firstTime || a.firstTime == b.firstTime && a.serial < b.serial
	}
	return &Budget{limit: bytes, seed: maphash.MakeSeed(), hashMask: math.MaxUint64, generations: btree.NewG(degree, older)}
}

// Used is how many bytes are spent.
func (b *Budget) Used() int64 { return b.used.Load() }

func (b *Budget) hash(id []byte) uint64 { return maphash.Bytes(b.seed, id) & b.hashMask }

func (b *Budget) enrol(g *generation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serial++
	g.serial = b.serial
	b.generations.ReplaceOrInsert(g)
}

func (b *Budget) release(g *generation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.generations.Delete(g)
	b.used.Add(-g.charged)
}

// enforce evicts until the budget is kept. The caller holds no ids' lock.
func (b *Budget) enforce(now int64) {
	for b.Used() > b.limit {
		b.mu.Lock()
		oldest, ok := b.generations.Min()
		b.mu.Unlock()
		if !ok {
			return
		}
		oldest.owner.evict(oldest, now)
	}
}
