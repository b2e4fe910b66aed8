package log

import (
	"testing"

	"github.com/imagomq/imago/engine/disk"
)

func TestAppendReadRollTrimReopen(t *testing.T) {
	for name, options := range map[string]Options{"journalled": {}, "direct": {DirectSize: 1}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, options)
			r.fill(orders, 35)
			r.expect(orders, span{0, 35})
			r.start(r.disk.PowerCut())
			r.expect(orders, span{0, 35})

			r.log(orders).Trim(23)
			check(t, r.Sweep())
			if files := must(r.disk.List(r.Log(orders).Dir())); len(files) != 2 {
				t.Fatalf("after the sweep the log has %v, want two segments", files)
			}
			r.fill(orders, 10)
			r.restart(func() {})
			r.expect(orders, span{23, 45})
		})
	}
}

func TestRealFolder(t *testing.T) {
	fsys := must(disk.OpenOS(t.TempDir()))
	for run := range uint64(3) {
		s := must(Open(fsys, Options{}))
		writer, l := must(s.Begin(t.Context(), 1)), s.Log(orders)
		l.SetPolicy(Policy{SegmentSize: perSegment * batchSize})
		for offset := 25 * run; offset < 25*(run+1); offset++ {
			check(t, s.Admit(batchSize))
			check(t, writer.Append(l, batchOf(payloadAt(offset))))
			check(t, writer.Wait(t.Context(), l, offset+1))
		}
		expectLog(t, l, span{0, 25 * (run + 1)})
		check(t, s.Close())
	}
}
