package lookup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/imagomq/imago/engine/disk"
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
func (r *rig) add(epoch uint32, prefix string) { r.addSome(epoch, prefix, 100) }

func (r *rig) addSome(epoch uint32, prefix string, count int) {
	var builder protocol.Builder
	for i := range count {
		builder.Add(&protocol.Message{Key: fmt.Append(nil, prefix, i)})
	}
	tenure, err := r.all.store.Begin(r.t.Context(), epoch)
	r.check(err)
	r.check(tenure.Append(r.log, builder.Finish(protocol.Uncompressed)))
	r.check(r.all.store.Sync())
}

func (r *rig) extend() (err error) {
	r.check(r.Load())
	for more := true; more; {
		more, err = r.Extend()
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
	if r.check(err); len(*r.pieces.Load()) > 6 || len(files) > 8 {
		t.Errorf("there are %d pieces, and the files %v", len(*r.pieces.Load()), files)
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
	r.expect("b7", Span{100, 101}) // so the file is open, and outlives its removal
	r.check(r.all.store.Rewind(map[*log.Log]uint64{r.log: 100}))
	r.add(2, "c")
	r.expect("c7", Span{0, 200})
	r.check(r.extend())
	r.expect("c7", Span{100, 101})
	r.expect("b7")
}

func TestWhatCannotBeIndexedIsLeftToAScan(t *testing.T) {
	for _, kind := range []disktest.Kind{disktest.Create, disktest.Write, disktest.Rename} {
		// The second batch gets a piece at 100, which is then merged into the one at 0.
		for from, want := range map[uint64]Span{100: {100, 200}, 0: {100, 101}} {
			r := newRig(t)
			r.add(1, "a")
			r.check(r.extend())
			r.add(1, "b")
			r.disk.SetHook(func(op disktest.Op) error {
				if op.Kind == kind && strings.HasPrefix(op.Path, r.pieceAt(from)) {
					return syscall.EIO
				}
				return nil
			})
			if r.extend() == nil {
				t.Errorf("a failed %s is not reported", kind)
			}
			r.expect("b7", want)
			r.disk.SetHook(nil)
			r.check(r.extend())
			r.expect("b7", Span{100, 101})
		}
	}
}

// restart forgets all but the files.
func (r *rig) restart() {
	r.all.Close()
	r.Index = r.all.Of(r.log)
	r.check(r.Load())
}

// addPieces stores and indexes batches of the keys 0/..., 1/... and so on, a piece for each.
func (r *rig) addPieces(count int) {
	r.all.limits.PieceTerms = 100
	for i := range count {
		r.add(1, fmt.Sprint(i, "/"))
	}
	r.check(r.extend())
}

func (r *rig) pieceAt(from uint64) string {
	return r.path(0, from, pieceSuffix)
}

func (r *rig) read(name string) []byte {
	data, err := disk.ReadFile(r.disk, name)
	r.check(err)
	return data
}

func TestLoadingReadsOnlyTheLastBatch(t *testing.T) {
	r := newRig(t)
	r.addPieces(5)
	r.check(r.disk.FlipBit(r.log.SegmentPath(0, ".log"), protocol.HeaderSize+1, 0))
	r.restart()
	r.expect("3/7", Span{300, 301})
	if r.End() != 500 {
		t.Errorf("the index ends at %d", r.End())
	}
}

func TestOnlyThePieceAtFaultIsScannedAndMadeAgain(t *testing.T) {
	other := newRig(t)
	other.all.limits.PieceTerms = 100
	for range 3 {
		other.add(1, "other")
	}
	other.check(other.extend())
	formatOne, err := os.ReadFile("testdata/format1.keys")
	other.check(err)

	for name, spoil := range map[string]func(good []byte) []byte{
		"empty":             func([]byte) []byte { return nil },
		"torn":              func(good []byte) []byte { return good[:len(good)-1] },
		"zeros":             func(good []byte) []byte { clear(good[headerSize:]); return good },
		"of other messages": func([]byte) []byte { return other.read(other.pieceAt(100)) },
		"of format 1":       func([]byte) []byte { return formatOne },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.addPieces(3)
			good := r.read(r.pieceAt(100))
			r.check(disk.WriteFile(r.disk, r.pieceAt(100), spoil(slices.Clone(good))))
			r.restart()
			r.expect("1/7", Span{100, 200})
			if spans, _ := r.Search(r.all.Term(Key, []byte("2/7")), 200, 300); !slices.Equal(spans, []Span{{200, 201}}) {
				t.Errorf("after the fault, a key may be at %v", spans)
			}
			r.check(r.extend())
			r.expect("1/7", Span{100, 101})
			if !bytes.Equal(r.read(r.pieceAt(100)), good) {
				t.Error("the file was not made again")
			}
		})
	}
}

func TestWhatAMergeLeftBehindIsRemoved(t *testing.T) {
	r := newRig(t)
	r.addPieces(2)
	absorbed := r.read(r.pieceAt(100))
	r.all.limits = DefaultLimits
	r.add(1, "2/")
	r.check(r.extend())
	r.check(disk.WriteFile(r.disk, r.pieceAt(100), absorbed))
	r.restart()
	r.expect("1/7", Span{100, 101})
	if _, err := disk.ReadFile(r.disk, r.pieceAt(100)); !errors.Is(err, fs.ErrNotExist) || r.End() != 300 {
		t.Errorf("the index ends at %d, and reading the old file gives %v", r.End(), err)
	}
}

// digestRig has a digest of four pieces of unequal sizes, each of a segment, and one more piece.
func digestRig(t *testing.T) (r *rig, digestFile string) {
	r = newRig(t)
	r.all.limits.DigestPieces = 4
	r.log.SetPolicy(log.Policy{SegmentSize: 1})
	for i, count := range []int{3000, 10, 600, 1100, 10} {
		r.addSome(1, fmt.Sprint(i, "/"), count)
	}
	r.check(r.extend())
	return r, r.path(3610, 0, digestSuffix)
}

func (r *rig) expectDigested() {
	r.t.Helper()
	for i, from := range []uint64{0, 3000, 3010, 3610, 4710} {
		for key := range 10 {
			r.expect(fmt.Sprint(i, "/", key), Span{from, from + 1})
		}
	}
}

func TestADigestSparesReadingItsPieces(t *testing.T) {
	r, digestFile := digestRig(t)
	var opened []string
	r.disk.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Open && (path.Ext(op.Path) == pieceSuffix || path.Ext(op.Path) == digestSuffix) {
			opened = append(opened, op.Path)
		}
		return nil
	})
	r.restart()
	r.expect("absent")
	if want := []string{digestFile, r.path(4710, 4710, pieceSuffix)}; !slices.Equal(opened, want) {
		t.Errorf("opened %v, want %v", opened, want)
	}
	if r.expectDigested(); (*r.pieces.Load())[0].soundDigest() == nil {
		t.Error("the digest was found to be wrong")
	}
}

func TestADamagedDigestHidesNothingAndIsMadeAgain(t *testing.T) {
	for _, sound := range []int{0, headerSize, 4 * headerSize} {
		r, digestFile := digestRig(t)
		good := r.read(digestFile)
		r.check(disk.WriteFile(r.disk, digestFile, append(good[:sound:sound], make([]byte, len(good)-sound)...)))
		r.restart()
		r.expectDigested()
		r.add(1, "more")
		if r.check(r.extend()); !bytes.Equal(r.read(digestFile), good) {
			t.Errorf("with %d bytes sound, it was not made again", sound)
		}
	}
}

func sample() (data []byte, hash uint64) {
	hash = (&Indexes{limits: DefaultLimits}).hash(Key, []byte("k"))
	return (&header{From: 5, Next: 9}).encode([]uint64{hash | 1, hash | 3}, 10), hash
}

func findIn(data []byte, hash uint64) (h header, offsets []uint64, err error) {
	if err = h.read(bytes.NewReader(data), int64(len(data))); err == nil {
		offsets, err = h.find(bytes.NewReader(data), hash)
	}
	return h, offsets, err
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	data, hash := sample()
	if _, offsets, err := findIn(data, hash); !slices.Equal(offsets, []uint64{6, 8}) {
		t.Fatalf("the answer is %v and %v", offsets, err)
	}
	for bit := range 8 * len(data) {
		flipped := slices.Clone(data)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, offsets, err := findIn(flipped, hash); err == nil {
			t.Errorf("with bit %d flipped, the answer is %v", bit, offsets)
		}
	}
}

func TestTheBloomFiltersAreSeldomWrong(t *testing.T) {
	const count = 20_000
	all, entries, wrong := &Indexes{limits: DefaultLimits}, make([]uint64, count), 0
	for i := range entries {
		entries[i] = all.hash(Key, fmt.Append(nil, i))
	}
	var h header
	file := bytes.NewReader(h.encode(entries, DefaultLimits.BloomBits))
	for i := range count {
		hash := all.hash(Key, fmt.Append(nil, count+i))
		if s, err := h.readSummary(file, h.bucketOf(hash)); err != nil || s.mayHave(hash) {
			wrong++
		}
	}
	if wrong > count/160 {
		t.Errorf("%d of %d absent keys pass", wrong, count)
	}
}

func FuzzTable(f *testing.F) {
	data, hash := sample()
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if data = slices.Clone(data); len(data) >= headerSize { // so that the checksums are no bar
			le.PutUint32(data, protocol.Checksum(data[4:headerSize]))
		}
		if h, _, _ := findIn(data, hash); h.summaryAt(1) <= len(data) {
			s := data[headerSize:h.summaryAt(1)]
			le.PutUint32(s[12:], protocol.Checksum(data[min(h.entryAt(0), len(data)):]))
			le.PutUint32(s, h.checksumOf(s, 0))
		}
		if h, offsets, _ := findIn(data, hash); h.From < math.MaxInt64 && !slices.IsSorted(offsets) {
			t.Errorf("the answer %v is out of order", offsets)
		}
	})
}
