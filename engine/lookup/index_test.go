package lookup

import (
	"fmt"
	"math"
	"slices"
	"syscall"
	"testing"

	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

type rig struct {
	*Index
	t    *testing.T
	disk *disktest.FS
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, disk: disktest.New(1)}
	store, err := log.Open(r.disk, log.Options{Reserve: 4 << 10, JournalSize: 1 << 20})
	r.check(err)
	r.Index = New(store, DefaultLimits).Of(store.Log(log.ID{Topic: 1}))
	r.log.SetPolicy(log.Policy{SegmentSize: 1 << 30})
	t.Cleanup(func() { r.all.Close(); r.check(store.Close()) })
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// add stores a batch with the keys <prefix>0 to <prefix>99.
func (r *rig) add(epoch uint32, prefix string) {
	var builder protocol.Builder
	for i := range 100 {
		builder.Add(&protocol.Message{Key: fmt.Append(nil, prefix, i)})
	}
	tenure, err := r.all.store.Begin(r.t.Context(), epoch)
	r.check(err)
	r.check(tenure.Append(r.log, builder.Finish(protocol.Uncompressed)))
	r.check(r.all.store.Sync())
}

func (r *rig) extend() (err error) {
	for more := true; more; {
		more, err = r.Extend(0)
	}
	return err
}

func (r *rig) expect(key string, want ...Span) {
	r.t.Helper()
	if got, _ := r.Search(r.all.Term(Key, []byte(key)), 0, r.log.Committed()); !slices.Equal(got, want) {
		r.t.Errorf("%s may be at %v, want %v", key, got, want)
	}
}

func TestASlowlyWrittenSegmentHasFewPieces(t *testing.T) {
	r := newRig(t)
	for i := range 200 {
		r.add(1, fmt.Sprint(i, "/"))
		r.check(r.extend())
	}
	files, err := r.disk.List(r.log.Dir())
	if r.check(err); len(r.chain()) > 6 || len(files) > 8 {
		t.Errorf("there are %d pieces, and the files %v", len(r.chain()), files)
	}
	for i := range uint64(200) {
		r.expect(fmt.Sprint(i, "/7"), Span{100 * i, 100*i + 1})
	}
	r.expect("absent")
}

func TestARewoundLogIsIndexedAgain(t *testing.T) {
	r := newRig(t)
	r.add(1, "a")
	r.add(1, "b")
	r.check(r.extend())
	r.expect("b7", Span{100, 101}) // so the file is mapped, and outlives its removal
	r.check(r.all.store.Rewind(map[*log.Log]uint64{r.log: 100}))
	r.add(2, "c")
	r.expect("c7", Span{0, 200})
	r.check(r.extend())
	r.expect("c7", Span{100, 101})
	r.expect("b7")
}

func TestWhatCannotBeIndexedIsLeftToAScan(t *testing.T) {
	for _, kind := range []disktest.Kind{disktest.Create, disktest.Write, disktest.Rename, disktest.Map} {
		r := newRig(t)
		r.add(1, "a")
		r.check(r.extend())
		r.add(1, "b")
		name := r.path(0, 0)
		r.disk.SetHook(func(op disktest.Op) error {
			if op.Kind == kind && (op.Path == name || op.Path == name+".tmp") {
				return syscall.EIO
			}
			return nil
		})
		if r.extend() == nil {
			t.Errorf("a failed %s is not reported", kind)
		}
		if spans, _ := r.Search(r.all.Term(Key, []byte("b7")), 100, 200); !slices.Equal(spans, []Span{{100, 200}}) {
			t.Errorf("after a failed %s, the key may be at %v", kind, spans)
		}
		r.disk.SetHook(nil)
		r.check(r.extend())
		r.expect("b7", Span{100, 101})
	}
}

func sample() (data []byte, term Term) {
	term = (&Indexes{limits: DefaultLimits}).Term(Key, []byte("k"))
	return header{from: 5, next: 9, terms: 2, bloomWords: 1}.encode([]uint64{term.hash | 1, term.hash | 3}), term
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	data, term := sample()
	for bit := range 8 * len(data) {
		flipped := slices.Clone(data)
		flipped[bit/8] ^= 1 << (bit % 8)
		if table, err := decode(flipped); err == nil {
			if offsets, err := table.find(term); err == nil {
				t.Errorf("with bit %d flipped, the answer is %v", bit, offsets)
			}
		}
	}
}

func FuzzTable(f *testing.F) {
	data, term := sample()
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if data = slices.Clone(data); len(data) >= headerSize { // so that the checksum is no bar
			_, checked, _ := header{terms: le.Uint32(data[32:]), bloomWords: le.Uint32(data[36:])}.layout()
			le.PutUint32(data, protocol.Checksum(data[4:min(checked, len(data))]))
		}
		if table, err := decode(data); err == nil && table.from < math.MaxInt64 {
			if offsets, _ := table.find(term); !slices.IsSorted(offsets) {
				t.Errorf("the answer %v is out of order", offsets)
			}
		}
	})
}
