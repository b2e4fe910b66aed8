package group

import (
	"math"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Limits of a group.
const (
	// MaxMembers bounds the members, and also the names that a broadcast group remembers.
	MaxMembers = 4096
	// MaxCursors bounds a broadcast group's names times its local partitions, when a name is added.
	MaxCursors = 1 << 18
	// MaxHeld is how many unacknowledged messages a member may hold, and so the widest window.
	MaxHeld = 1 << 18
	// MaxOutstanding is how many messages of one cursor may be in flight, awaiting a retry or a move,
	// or held back by their key. It thereby bounds the runs acknowledged out of order. At the limit a
	// partition offers nothing new until some of them are finished.
	MaxOutstanding = 1 << 16

	DefaultLease = 30 * time.Second
	MinLease     = 10 * time.Millisecond
	MaxLease     = 24 * time.Hour

	firstBackoff   = time.Second
	longestBackoff = 10 * time.Minute
	maxOfferSpans  = 1024
)

const (
	// Redriven is added to the number of a dead-letter partition to name it as a source of its group.
	Redriven = protocol.Redriven
	// Backoff is given as the delay of a NAK to ask for the usual one.
	Backoff time.Duration = -1
	// GiveUp is given as the delay of a NAK to make that attempt the last.
	GiveUp time.Duration = -2
	// Never is the NextTick of a group that needs none.
	Never time.Duration = math.MaxInt64

	endless = math.MaxUint64
)

func backoff(attempts int) time.Duration {
	const enoughDoublings = 16
	return min(firstBackoff<<min(attempts-1, enoughDoublings), longestBackoff)
}
