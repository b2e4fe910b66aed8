package engine_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// shown is a message as a reply shows it.
type shown struct {
	time                  int64
	partition             int
	offset                uint64
	key, tag, id, payload string
	headers               string
}

// findRig is a topic t of small segments on a fake disk, and all that has been stored in it.
type findRig struct {
	t      *testing.T
	disk   *disktest.FS
	broker *imagotest.Broker
	client *imago.Client
	random *rand.Rand
}

const findPartitions = 3

func newFindRig(t *testing.T, seed uint64) *findRig {
	r := &findRig{t: t, disk: disktest.New(seed), random: rand.New(rand.NewPCG(seed, 0))}
	r.broker = imagotest.Start(t, func(_ *conf.Config, o *node.Options) { o.FS = r.disk })
	r.dial()
	_, err := r.client.CreateTopic(t.Context(), "t", imago.PartitionsPerShard(findPartitions), imago.SegmentBytes(protocol.MinSegment), imago.DedupeWindow(0))
	r.check(err)
	return r
}

func (r *findRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *findRig) dial() {
	client, err := imago.Dial(r.t.Context(), r.broker.Addr)
	r.check(err)
	r.client = client
	r.t.Cleanup(client.Close)
}

// whileStopped restarts the broker.
func (r *findRig) whileStopped(change func()) {
	r.client.Close()
	r.broker.Stop()
	change()
	r.broker.Restart()
	r.dial()
}

func (r *findRig) partition(number int) *engine.Partition {
	topic, err := r.broker.Node.Broker().Topic("t")
	r.check(err)
	return topic.Local()[number]
}

func (r *findRig) store(partition int, codec protocol.Codec, messages ...protocol.Message) {
	var builder protocol.Builder
	for i := range messages {
		builder.Add(&messages[i])
	}
	_, err := r.client.Do(r.t.Context(), imago.Request{Verb: protocol.BatchPub, Args: []string{"t", strconv.Itoa(partition)}, Payload: builder.Finish(codec)})
	r.check(err)
}

// word is one of a few that keys, ids and tags share. The high ones are rare.
func (r *findRig) word() string {
	return fmt.Sprint("w", r.random.IntN(1+r.random.IntN(1+r.random.IntN(40))))
}

func (r *findRig) storeRandom(batches int) {
	for range batches {
		messages, bare := make([]protocol.Message, 1+r.random.IntN(10)), r.random.IntN(5) == 0
		for i := range messages {
			m := &messages[i]
			m.Payload = []byte(strings.Repeat("p", r.random.IntN(60)))
			for _, field := range []*[]byte{&m.Key, &m.Tag, &m.ID} {
				if !bare && r.random.IntN(3) > 0 {
					*field = []byte(r.word())
				}
			}
			if !bare && r.random.IntN(2) == 0 {
				m.Headers = m.Headers.Append([]byte("n"), fmt.Append(nil, r.random.IntN(10)))
			}
		}
		r.store(r.random.IntN(findPartitions), protocol.Codec(r.random.IntN(3)), messages...)
	}
}

func showBatches(all []shown, partition int, run log.Run) []shown {
	for b := range run.All() {
		records, _ := b.Records(new([]byte))
		var m protocol.Message
		for offset := b.Offset(); records.Next(&m); offset++ {
			n, _ := m.Headers.Get("n")
			all = append(all, shown{b.Time(), partition, offset, string(m.Key), string(m.Tag), string(m.ID), string(m.Payload), string(n)})
		}
	}
	return all
}

// scan reads the logs themselves, and returns their messages oldest first.
func (r *findRig) scan() (all []shown) {
	for number := range findPartitions {
		l := r.partition(number).Log
		first := l.Bounds().First
		r.check(l.Each(first, l.Committed(), func(b protocol.Batch) error {
			all = showBatches(all, number, log.Run(b))
			return nil
		}))
		all = slices.DeleteFunc(all, func(m shown) bool { return m.partition == number && m.offset < first })
	}
	slices.SortStableFunc(all, func(a, b shown) int { return cmp.Compare(a.time, b.time) })
	return all
}

func (r *findRig) ask(verb *protocol.Verb, options map[string]string, args ...string) (got []shown, ok *protocol.Frame, err error) {
	reply, err := r.client.Do(r.t.Context(), imago.Request{Verb: verb, Args: append([]string{"t"}, args...), Options: options})
	if err != nil {
		return nil, nil, err
	}
	for _, f := range reply.Frames {
		if o := f.Operands(); f.Verb == protocol.Batches {
			got = showBatches(got, o.Partition(1), f.Payload)
		} else {
			got = append(got, shown{o.Time("time").UnixMilli(), o.Partition(1), o.Arg(2, 1<<62), o.Text("key"), o.Text("tag"), o.Text("id"), string(f.Payload), o.Text("h.n")})
		}
	}
	if o := reply.OK.Operands(); o.Uint("count") != uint64(len(got)) {
		r.t.Fatalf("%d messages came with count=%d", len(got), o.Uint("count"))
	}
	return got, reply.OK, nil
}

func (r *findRig) checkFind(all []shown) {
	r.t.Helper()
	field, word := []string{"key", "id"}[r.random.IntN(2)], r.word()
	options := map[string]string{field: word, "format": []string{"text", "batch"}[r.random.IntN(2)]}
	want := slices.DeleteFunc(slices.Clone(all), func(m shown) bool { return word != map[string]string{"key": m.key, "id": m.id}[field] })
	for bound, sign := range map[string]int{"since": -1, "until": 1} {
		if at := all[r.random.IntN(len(all))].time; r.random.IntN(3) == 0 {
			options[bound] = time.UnixMilli(at).UTC().Format(time.RFC3339Nano)
			want = slices.DeleteFunc(want, func(m shown) bool { return cmp.Compare(m.time, at) == sign })
		}
	}
	if most := 1 + r.random.IntN(20); r.random.IntN(3) == 0 {
		options["max"], want = strconv.Itoa(most), want[:min(most, len(want))]
	}
	if got, _, err := r.ask(protocol.Find, options); err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("FIND %v gave %v and\n%v, want\n%v", options, err, got, want)
	}
}

func (r *findRig) checkGet(all []shown) {
	r.t.Helper()
	number := r.random.IntN(findPartitions)
	bounds := r.partition(number).Log.Bounds()
	from := bounds.First + r.random.Uint64N(bounds.Committed-bounds.First+1)
	options := map[string]string{"format": []string{"text", "batch"}[r.random.IntN(2)]}
	want := slices.DeleteFunc(slices.Clone(all), func(m shown) bool { return m.partition != number || m.offset < from })
	if tags := []string{r.word(), r.word()}[:r.random.IntN(3)]; len(tags) > 0 {
		options["tag"] = strings.Join(tags, ",")
		want = slices.DeleteFunc(want, func(m shown) bool { return !slices.Contains(tags, m.tag) })
	}
	if r.random.IntN(3) == 0 {
		options["where"] = "h.n >= 5 or key == 'w1'"
		want = slices.DeleteFunc(want, func(m shown) bool { return m.headers < "5" && m.key != "w1" })
	}
	most := 1 + r.random.IntN(60)
	if options["max"] = strconv.Itoa(most); r.random.IntN(2) == 0 {
		options["bytes"] = strconv.Itoa(1 + r.random.IntN(2000))
	}
	var got []shown
	for next := from; next < bounds.Committed; {
		part, ok, err := r.ask(protocol.Get, options, strconv.Itoa(number), fmt.Sprint(next))
		r.check(err)
		o := ok.Operands()
		if len(part) > most || o.Uint("next") <= next {
			r.t.Fatalf("GET %d %d %v gave %d messages and next=%d", number, next, options, len(part), o.Uint("next"))
		}
		got, next = append(got, part...), o.Uint("next")
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("GET %d %d %v gave\n%v, want\n%v", number, from, options, got, want)
	}
}

// awaitIndexed looks for a key until no more than a look-up's lag is left to a scan.
func (r *findRig) awaitIndexed() {
	r.t.Helper()
	await.Until(r.t, "the keys are indexed", func() bool {
		r.expectFound("absent", 0)
		return r.partition(0).Topic.KeysAreIndexed()
	})
}

// indexFiles returns the size of each, by path.
func (r *findRig) indexFiles() map[string]int64 {
	files := map[string]int64{}
	for number := range findPartitions {
		dir := r.partition(number).Log.Dir()
		entries, _ := r.disk.List(dir) // it may not be made yet
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name, ".keys") || strings.HasSuffix(entry.Name, ".digest") {
				files[path.Join(dir, entry.Name)] = entry.Size
			}
		}
	}
	return files
}

func TestFindAndFiltersEqualAPlainScan(t *testing.T) {
	for seed, c := range []struct{ hashBits, bloomBits int }{{40, 10}, {40, 0}, {3, 10}, {0, 0}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			engine.UseSmallIndexes(t, c.hashBits, c.bloomBits)
			r := newFindRig(t, uint64(seed))
			for round := range 12 {
				r.storeRandom(25)
				switch files := r.indexFiles(); round % 4 {
				case 1:
					r.whileStopped(func() {})
				case 2:
					p := r.partition(r.random.IntN(findPartitions))
					r.check(p.Trim(t.Context(), r.random.Uint64N(1+p.Log.Committed()/2)))
				case 3:
					r.whileStopped(func() {
						for _, name := range slices.Sorted(maps.Keys(files)) {
							// Retention may have removed the file since.
							if fate := r.random.IntN(4); fate == 0 {
								_ = r.disk.Remove(name)
							} else if fate == 1 {
								_ = r.disk.FlipBit(name, r.random.Int64N(files[name]), uint(r.random.IntN(8)))
							}
						}
					})
				}
				all := r.scan()
				if round%3 > 0 { // else the index is made while it is in use
					r.awaitIndexed()
				}
				for range 12 {
					r.checkFind(all)
					r.checkGet(all)
				}
			}
			if len(r.indexFiles()) == 0 {
				t.Error("nothing was indexed")
			}
		})
	}
}

// fill stores messages of one key and tag in partition 0, each a batch, five to a segment.
func (r *findRig) fill(count int, word string) {
	for range count {
		r.store(0, protocol.Uncompressed, protocol.Message{Key: []byte(word), Tag: []byte(word), Payload: make([]byte, 700)})
	}
}

func (r *findRig) expectFound(key string, count int) {
	r.t.Helper()
	if got, err := r.client.Find(r.t.Context(), "t", imago.Query{Key: key}); err != nil || len(got) != count {
		r.t.Fatalf("found %d with the key %s, and %v; want %d", len(got), key, err, count)
	}
}

func TestIndexesSpareReadsAndHideNoDamage(t *testing.T) {
	engine.UseSmallIndexes(t, 40, 10)
	r := newFindRig(t, 1)
	r.fill(12, "old")
	r.fill(12, "new")
	r.awaitIndexed()
	l, files := r.partition(0).Log, r.indexFiles()
	r.whileStopped(func() { r.check(r.disk.FlipBit(l.SegmentPath(0, ".log"), 200, 0)) })

	// The saved index shows that these have no need of the damaged batch.
	r.expectFound("new", 12)
	if got, _, err := r.ask(protocol.Get, map[string]string{"tag": "new"}, "0", "0"); err != nil || len(got) != 12 {
		t.Errorf("a sparse filter gave %d messages and %v", len(got), err)
	}
	c := telnet.Dial(t, r.broker.Addr)
	c.Play("> FIND t key=old\n-ERR corrupt next=1 partition 0 ...\n> GET t 0 0 tag=old\n-ERR corrupt next=1 ...")

	r.whileStopped(func() {
		for name := range files {
			r.check(r.disk.Remove(name))
		}
	})
	if _, _, err := r.ask(protocol.Find, map[string]string{"key": "new"}); !errors.Is(err, protocol.Corrupt) {
		t.Errorf("with damage that was never indexed, FIND gave %v", err)
	}
	r.check(r.disk.FlipBit(l.SegmentPath(0, ".log"), 200, 0))
	r.expectFound("old", 12)
}

func TestAGroupWithATagReadsOnlyWhatMayHaveIt(t *testing.T) {
	engine.UseSmallIndexes(t, 40, 10)
	r := newFindRig(t, 1)
	for range 3 {
		r.fill(19, "common")
		r.fill(1, "rare")
	}
	r.fill(12, "common")
	r.awaitIndexed()
	l := r.partition(0).Log
	r.whileStopped(func() { r.check(r.disk.FlipBit(l.SegmentPath(l.Segments()[2].Base, ".log"), 200, 0)) })
	r.awaitIndexed()

	// A group that reads the damaged batch counts it.
	for _, c := range []struct {
		group   string
		options map[string]string
		damaged uint64
	}{
		{"ordered", map[string]string{"tag": "rare"}, 0},
		{"shared", map[string]string{"tag": "absent,rare", "mode": "shared"}, 0},
		{"unindexed", map[string]string{"where": "tag == 'rare'"}, 1},
	} {
		c.options["from"] = "first"
		var offsets []uint64
		var damaged uint64
		for {
			got, ok, err := r.ask(protocol.Pull, c.options, c.group)
			r.check(err)
			o := ok.Operands()
			if damaged += o.Uint("damaged"); len(got) == 0 {
				break
			}
			for _, m := range got {
				offsets = append(offsets, m.offset)
				_, err := r.client.Do(t.Context(), imago.Request{Verb: protocol.Ack, Args: []string{"t", c.group, "0", fmt.Sprint(m.offset)}})
				r.check(err)
			}
		}
		if !slices.Equal(offsets, []uint64{19, 39, 59}) || damaged != c.damaged {
			t.Errorf("%s got %v, and met %d damaged", c.group, offsets, damaged)
		}
	}
}

func TestAnIndexOfOtherMessagesIsNotBelieved(t *testing.T) {
	engine.UseSmallIndexes(t, 40, 10)
	other, r := newFindRig(t, 1), newFindRig(t, 2)
	other.fill(6, "aaa")
	other.awaitIndexed()
	r.fill(6, "bbb")
	dir := r.partition(0).Log.Dir()
	r.whileStopped(func() {
		for name, size := range other.indexFiles() {
			data := make([]byte, size)
			from, err := other.disk.Open(name)
			r.check(err)
			_, err = from.ReadAt(data, 0)
			r.check(errors.Join(err, from.Close()))
			to, err := r.disk.Create(path.Join(dir, path.Base(name)))
			r.check(err)
			_, err = to.WriteAt(data, 0)
			r.check(errors.Join(err, to.Close()))
		}
	})
	r.expectFound("bbb", 6)
}

func TestUpkeepIndexesAndDeletionClosesTheFiles(t *testing.T) {
	engine.UseSmallIndexes(t, 40, 10)
	r := newFindRig(t, 1)
	r.fill(12, "k")
	await.Until(t, "upkeep has indexed", func() bool { return len(r.indexFiles()) >= 2 })
	r.expectFound("k", 12)
	r.check(r.client.DeleteTopic(t.Context(), "t"))
	await.Until(t, "only the journal is open", func() bool { counts := r.disk.Counts(); return counts.Mappings == 0 && counts.OpenFiles == 1 })
}

func TestALookUpDoesNotWaitForIndexing(t *testing.T) {
	engine.UseSmallIndexes(t, 40, 10)
	r := newFindRig(t, 1)
	resume := make(chan struct{})
	defer close(resume)
	r.fill(12, "old")
	r.awaitIndexed()
	var held atomic.Bool
	r.disk.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Create && strings.Contains(op.Path, ".keys") {
			held.Store(true)
			<-resume
		}
		return nil
	})
	r.fill(12, "new")
	r.expectFound("new", 12)
	await.Until(t, "indexing is held up", held.Load)
	r.expectFound("old", 12)
	r.expectFound("new", 12)
}

func TestFindOfAKeyInManyBatches(t *testing.T) {
	r := newFindRig(t, 1)
	r.check(r.client.UpdateTopic(t.Context(), "t", imago.SegmentBytes(1<<20)))
	for range 2500 {
		r.store(0, protocol.Uncompressed, protocol.Message{Key: []byte("hot")})
	}
	r.awaitIndexed()
	r.expectFound("hot", 2500)
}

func TestFindAndDelaysByHand(t *testing.T) {
	_, c := connect(t)
	c.Play(`
		> FIND t key=a
		-ERR no_topic ...
		> PUB t key=a id=1 tag=late h.n=1 delay=1ms :first
		+OK due=... created=true
		> GET t 0 0 wait=1m
		MSG t 0 0 time=... key=a tag=late id=1 h.n=1 5
		first
		+OK count=1 ...
		> PUB t key=a id=1 delay=1ms :a repeat
		+OK due=... duplicate=true
		> PUB t key=b id=a :second
		+OK partition=0 offset=1
		> FIND t key=a since=1h
		MSG t 0 0 ... 5
		first
		+OK count=1
		> FIND t id=a
		MSG t 0 1 ... 6
		second
		+OK count=1
		> FIND t id=a until=1h
		+OK count=0
		> FIND t
		-ERR syntax give either a key or an id...
		> FIND t key=a id=1
		-ERR syntax give either a key or an id...
		> FIND t key=""
		-ERR syntax give either a key or an id...
		> FIND t key=a since=5
		-ERR syntax for since, give a time...
		> FIND t key=a max=0
		-ERR syntax for max, ...`)
}
