package log

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/imagomq/imago/protocol"
)

func TestReplicaCommitsOnlyWhatItIsTold(t *testing.T) {
	r := newRig(t, Options{Replicated: true})
	l := r.log(orders)
	for offset := range uint64(5) {
		check(t, r.writer.Copy(l, stamped(offset)))
	}
	for _, wrong := range []error{r.writer.Copy(l, stamped(4)), r.writer.Copy(l, stamped(6)), r.writer.Copy(r.Log(ID{Topic: 2}), stamped(0))} {
		if !errors.Is(wrong, ErrNotNext) {
			t.Errorf("a batch out of place gives %v", wrong)
		}
	}
	l.Commit(3)
	r.expect(orders, span{0, 0})
	check(t, r.Sync())
	r.expect(orders, span{0, 3})
	r.restart(func() {})
	r.expect(orders, span{0, 3})
	r.Log(orders).Commit(5)
	r.expect(orders, span{0, 5})
}

func TestRewindKeepsEpochsAndAges(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 12)
	r.writer = must(r.Begin(t.Context(), 4))
	r.fill(orders, 12)
	for _, c := range []struct {
		end    uint64
		epochs []EpochStart
	}{{13, []EpochStart{{1, 0}, {4, 12}}}, {12, []EpochStart{{1, 0}}}} {
		check(t, r.Rewind(map[*Log]uint64{r.Log(orders): c.end}))
		r.retain(protocol.Retention{Age: protocol.Duration(time.Hour)})
		r.start(r.disk.PowerCut())
		r.expect(orders, span{0, c.end})
		if epochs := r.Log(orders).Epochs(); !slices.Equal(epochs, c.epochs) {
			t.Errorf("rewound to %d, the epochs are %v", c.end, epochs)
		}
	}
}

func TestRewindIntoAMissingSegment(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 15)
	r.restart(func() { check(t, r.disk.Remove(r.segmentPath(0))) })
	check(t, r.Rewind(map[*Log]uint64{r.Log(orders): 5}))
	r.fill(orders, 2)
	r.expect(orders, span{0, 2})
}

func TestRepair(t *testing.T) {
	r := newRig(t, Options{})
	batches := r.fill(orders, 15)
	l := r.Log(orders)
	check(t, r.Checkpoint())
	check(t, r.disk.Overwrite(r.segmentPath(0), 3*batchSize, make([]byte, 2*batchSize)))
	r.flip(r.segmentPath(10), 5*batchSize-1)
	r.expect(orders, span{0, 15}, span{3, 5}, span{14, 15})

	for name, b := range map[string]protocol.Batch{
		"out of order":      batches[4],
		"too large":         stamped(3, make([]byte, 3*batchSize)),
		"too many messages": stamped(3, nil, nil, nil),
		"growing the last":  stamped(14, make([]byte, batchSize)),
	} {
		if err := l.Repair(b); !errors.Is(err, ErrNotNext) {
			t.Errorf("a batch that is %s gives %v", name, err)
		}
	}
	for _, b := range append(batches, stamped(7, []byte("another"))) {
		check(t, l.Repair(b))
	}
	r.start(r.disk.PowerCut())
	r.expect(orders, span{0, 15})
}

func TestRepairOfAFirstSegmentThatBeginsToExpire(t *testing.T) {
	r := newRig(t, Options{})
	b := r.append(orders, payloadAt(0), payloadAt(1), payloadAt(2))
	rest := r.fill(orders, 12)
	r.Log(orders).Trim(2)
	r.restart(func() { check(t, r.disk.Remove(r.segmentPath(0))) })
	for _, b := range append([]protocol.Batch{b}, rest...) {
		check(t, r.Log(orders).Repair(b))
	}
	r.start(r.disk.PowerCut())
	r.expect(orders, span{2, 15})
}
