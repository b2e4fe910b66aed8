package log

import (
	"cmp"
	"log/slog"
	"math"
	"time"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// Options configure a Store. A zero field takes its default.
type Options struct {
	Sync SyncPolicy
	// Replicated means that a synced batch is committed only when Log.Commit says so.
	Replicated bool

	MaxPending      int64 // bytes appended and not yet written, past which publishers wait
	DirectSize      int   // a log with this much pending syncs its own file, and not the journal
	WideRound       int   // a round with this many logs leaves their bytes in memory: see held
	MaxHeld         int64
	JournalSize     int64 // of one generation
	CheckpointBytes int64 // written between checkpoints, which bounds the work of a restart
	IndexLag        int64 // bytes of a segment that its index file may leave out
	Reserve         int64 // see disk.Space
	MaxFiles        int   // open for writing
	MaxMappings     int
	Parallelism     int // of writes and of syncs, to different logs

	Now    func() time.Time
	Logger *slog.Logger
	// OnSync is told how long each round's sync took.
	OnSync func(time.Duration)
	// OnDamage, if set, is told of each damaged range of offsets that is met. In a recovery that is before
	// any file is changed in a way that hides it. It may write a file, and must not use the store.
	OnDamage func(l *Log, first, next uint64)
	// KeepDamage, if set, is called by a recovery that has met damage, before it saves the checkpoint after
	// which no recovery would. Unplaced means that logs may have lost their ends, with no range to show for
	// it. An error fails the recovery. It must not use the store.
	KeepDamage func(unplaced bool) error
}

// SyncPolicy says when the flusher syncs. The zero value is always, before any reply.
type SyncPolicy struct {
	// Batch answers publishers after the write, and syncs at the first of the thresholds.
	Batch    bool
	Messages int
	Bytes    int64
	Interval time.Duration
}

func (o Options) withDefaults() Options {
	o.MaxPending = cmp.Or(o.MaxPending, 64<<20)
	o.DirectSize = cmp.Or(o.DirectSize, 256<<10)
	o.JournalSize = cmp.Or(o.JournalSize, 256<<20)
	o.WideRound = cmp.Or(o.WideRound, 8)
	o.MaxHeld = cmp.Or(o.MaxHeld, 128<<20)
	o.CheckpointBytes = cmp.Or(o.CheckpointBytes, 256<<20)
	o.IndexLag = cmp.Or(o.IndexLag, 4<<20)
	o.Reserve = cmp.Or(o.Reserve, 8<<20)
	o.MaxFiles = cmp.Or(o.MaxFiles, 512)
	o.MaxMappings = cmp.Or(o.MaxMappings, 2048)
	o.Parallelism = cmp.Or(o.Parallelism, 16)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if disk.FileSizeLimit() < protocol.MaxSegment {
		o.WideRound = math.MaxInt // no reserve makes room for held bytes in a file that may not grow
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.OnSync == nil {
		o.OnSync = func(time.Duration) {}
	}
	return o
}
