package log

import (
	"os"
	"slices"
	"testing"

	"github.com/imagomq/imago/engine/disk"
)

// testdata/format1 is the folder of a broker that lost power: one segment is archived, offsets 30 to
// 34 are only in the journal, and a tail is torn. It is never made again: every later imago opens it.
func TestFormat1KeepsOpening(t *testing.T) {
	report := must(checkStore(disk.ReadOnlyOS("testdata/format1"), nil))
	if report.Damaged() || len(report.Findings) != 2 || report.Messages != 38 {
		t.Fatalf("Check gives %+v", report)
	}
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	s := must(Open(must(disk.OpenOS(dir)), Options{}))
	expectLog(t, s.Log(orders), span{12, 35})
	expectLog(t, s.Log(ID{Topic: orders.Topic, Kind: Groups}), span{0, 3})
	if epochs := s.Log(orders).Epochs(); !slices.Equal(epochs, []EpochStart{{1, 0}, {2, 30}}) || s.Stats().Damage > 0 {
		t.Errorf("the epochs are %v, and damage was met %d times", epochs, s.Stats().Damage)
	}
	check(t, s.Close())
}
