package log

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

var (
	orders = ID{Topic: 0xa1}
	dawn   = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
)

// rig is a store on a fake disk with nothing running in the background: a test makes each step.
type rig struct {
	*Store
	t       testing.TB
	disk    *disktest.FS
	options Options
	writer  *Tenure
	now     time.Time
	policy  Policy
	damaged []span // as reported since the last start
}

// span is a range of offsets.
type span struct{ first, next uint64 }

// Every message of fill is a batch of this size, and every segment holds perSegment of them.
const (
	batchSize  = protocol.HeaderSize + 28
	perSegment = 10
)

func newRig(t testing.TB, options Options) *rig {
	t.Helper()
	r := &rig{t: t, disk: disktest.New(1), options: options, now: dawn, policy: Policy{SegmentSize: perSegment * batchSize}}
	r.options.Parallelism = 1
	r.options.Reserve = max(options.Reserve, 4<<10)
	r.options.Now = func() time.Time { return r.now }
	r.options.OnDamage = func(_ *Log, first, next uint64) { r.damaged = append(r.damaged, span{first, next}) }
	r.start(r.disk)
	return r
}

func (r *rig) start(fsys *disktest.FS) {
	r.t.Helper()
	r.disk, r.damaged = fsys, nil
	r.Store = must(open(fsys, r.options))
	r.begin()
}

func (r *rig) begin() { r.writer = must(r.Begin(r.t.Context(), 1)) }

// restart closes the store, lets change at the folder, and opens it again.
func (r *rig) restart(change func()) {
	r.t.Helper()
	check(r.t, r.Close())
	change()
	r.start(r.disk)
}

func (r *rig) log(id ID) *Log {
	l := r.Log(id)
	l.SetPolicy(r.policy)
	return l
}

func (r *rig) append(id ID, payloads ...[]byte) protocol.Batch {
	r.t.Helper()
	b := batchOf(payloads...)
	check(r.t, r.writer.Append(r.log(id), b))
	return b
}

// fill stores n messages, each in a round of its own, whose payloads follow from their offsets.
func (r *rig) fill(id ID, n int) (batches []protocol.Batch) {
	r.t.Helper()
	for range n {
		batches = append(batches, r.append(id, payloadAt(r.Log(id).Bounds().Next)))
		check(r.t, r.Sync())
	}
	return batches
}

func (r *rig) segmentPath(base uint64) string { return r.Log(orders).SegmentPath(base, segmentSuffix) }

// expect checks that a log holds the messages of fill in a range, but for the damage given.
func (r *rig) expect(id ID, want span, damage ...span) {
	r.t.Helper()
	expectLog(r.t, r.Log(id), want, damage...)
}

func expectLog(t testing.TB, l *Log, want span, damage ...span) {
	t.Helper()
	if b := l.Bounds(); b.First != want.first || b.Committed != want.next {
		t.Fatalf("bounds are %+v, want %v", b, want)
	}
	var met []span
	for at := want.first; at < want.next; {
		err := eachMessage(l, at, func(offset uint64, payload []byte) {
			if offset != at || !bytes.Equal(payload, payloadAt(at)) {
				t.Fatalf("read %q at offset %d, want offset %d", payload, offset, at)
			}
			at++
		})
		if e, ok := errors.AsType[*protocol.Error](err); ok && e.Code == protocol.Corrupt {
			met, at = append(met, span{e.First, e.Next}), e.Next
		} else if err != nil || at < want.next {
			t.Fatalf("reading stopped at %d: %v", at, err)
		}
	}
	if !slices.Equal(met, damage) {
		t.Fatalf("met damage %v, want %v", met, damage)
	}
}

func eachMessage(l *Log, from uint64, visit func(offset uint64, payload []byte)) error {
	return l.Each(from, math.MaxUint64, func(b protocol.Batch) error {
		records, err := b.Records(new([]byte))
		var m protocol.Message
		for offset := b.Offset(); records.Next(&m); offset++ {
			if offset >= from {
				visit(offset, m.Payload)
			}
		}
		return err
	})
}

func payloadAt(offset uint64) []byte { return fmt.Appendf(nil, "message %019d", offset) }

func batchOf(payloads ...[]byte) protocol.Batch {
	var builder protocol.Builder
	for _, payload := range payloads {
		builder.Add(&protocol.Message{Payload: payload})
	}
	return builder.Finish(protocol.Uncompressed)
}

func truncate(t testing.TB, fsys disk.FS, name string, size int64) {
	t.Helper()
	f := must(fsys.Open(name))
	check(t, errors.Join(f.Truncate(size), f.Sync(), f.Close()))
}

func changesDisk(op disktest.Op) bool {
	return slices.Contains([]disktest.Kind{
		disktest.Write, disktest.Sync, disktest.SyncDir, disktest.Create, disktest.Mkdir,
		disktest.Rename, disktest.Remove, disktest.Truncate, disktest.Allocate,
	}, op.Kind)
}

func soaking() bool { return os.Getenv("IMAGO_SOAK") == "1" }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
