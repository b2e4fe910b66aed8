package log

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

// TestSoakSimulation replays one seed, with its trace, under IMAGO_SEED.
func TestSoakSimulation(t *testing.T) {
	first, count := uint64(0), uint64(60)
	if soaking() {
		count = 10_000
	}
	if seed, err := strconv.ParseUint(os.Getenv("IMAGO_SEED"), 10, 64); err == nil {
		first, count = seed, 1
	}
	total := map[string]int{}
	for seed := first; seed < first+count; seed++ {
		s := newSim(t, seed)
		s.stormy = true
		s.run(150)
		for event, n := range s.events {
			total[event] += n
		}
	}
	t.Logf("%d seeds: %v", count, total)
	for _, event := range []string{"acknowledged", "kill", "power cut", "crash in recovery", "I/O error", "disk full", "lost unacknowledged", "archived"} {
		if count > 1 && total[event] == 0 {
			t.Errorf("no seed met %q", event)
		}
	}
}

func TestSimulationReplays(t *testing.T) {
	var traces [2]string
	for i := range traces {
		s := newSim(t, 7)
		s.stormy = true
		s.run(150)
		traces[i] = strings.Join(s.trace, "\n")
	}
	if traces[0] != traces[1] {
		t.Fatalf("one seed ran in two ways:\n%s\n\n%s", traces[0], traces[1])
	}
}

// The workload is the same each time, and the power goes one call later.
func TestSoakPowerCutAtEveryWriteAndSync(t *testing.T) {
	workloads := uint64(1)
	if soaking() {
		workloads = 40
	}
	for seed := range workloads {
		for cut, reached := 1, true; reached; cut++ {
			s := newSim(t, seed)
			s.name += fmt.Sprintf(", cut at change %d", cut)
			s.disk = disktest.New(uint64(cut))
			s.fault = fault{crashIn: cut, power: true}
			s.run(40)
			if reached = s.fault.crashIn == 0; !reached {
				t.Logf("workload %d: cut at each of %d changes", seed, cut-1)
			}
		}
	}
}

// sim drives a store step by step against a model of what it has promised.
type sim struct {
	t      *testing.T
	name   string
	random *rand.Rand
	trace  []string
	events map[string]int

	disk      *disktest.FS
	fault     fault
	stormy    bool // faults come at random
	crashed   bool
	cacheLost bool // by that crash

	options Options
	now     time.Time
	store   *Store
	writer  *Tenure
	epoch   uint32
	waiting int // waiters that have not been told

	rewrites bool // logs may be dropped and rewound
	logs     []*model
	dropping *protocol.TopicID // by a DropTopic that failed
}

func newSim(t *testing.T, seed uint64) *sim {
	s := &sim{t: t, name: fmt.Sprintf("IMAGO_SEED=%d", seed), random: rand.New(rand.NewPCG(seed, 1)), events: map[string]int{}}
	s.disk, s.now = disktest.New(seed), dawn
	s.rewrites = seed%5 != 4
	s.options = Options{
		Sync:            SyncPolicy{Batch: seed%3 == 1, Messages: 12, Bytes: 3000, Interval: time.Hour},
		Replicated:      seed%4 == 3,
		DirectSize:      pick(s, 300, 900, 2000),
		JournalSize:     pick[int64](s, 3000, 30_000),
		CheckpointBytes: pick[int64](s, 4000, 40_000),
		WideRound:       pick(s, 1, 1, 2, 100),
		MaxHeld:         pick[int64](s, 10_000, 30_000),
		IndexLag:        1000,
		Reserve:         4000,
		MaxFiles:        pick(s, 1, 3, 50),
		MaxMappings:     pick(s, 1, 3, 50),
		Parallelism:     1,
		Now:             func() time.Time { return s.now },
		OnDamage: func(l *Log, first, next uint64) {
			s.failf("%v: offsets %d to %d reported as damaged", l.id, first, next)
		},
	}
	for _, id := range []ID{{1, Messages, 0}, {1, Messages, 1}, {1, Groups, 0}, {2, Messages, 0}} {
		s.logs = append(s.logs, newModel(id, Policy{SegmentSize: pick[int64](s, 400, 1500, 20_000), Archive: s.chance(3)}))
	}
	return s
}

func pick[T any](s *sim, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func (s *sim) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

func (s *sim) logf(format string, args ...any) {
	s.trace = append(s.trace, fmt.Sprintf(format, args...))
}

func (s *sim) event(name string) {
	s.events[name]++
	s.logf("  %s", name)
}

func (s *sim) failf(format string, args ...any) {
	s.t.Helper()
	trace := s.trace
	if os.Getenv("IMAGO_SEED") == "" {
		trace = trace[max(0, len(trace)-40):]
	}
	s.t.Fatalf("%s\n%s: %s", strings.Join(trace, "\n"), s.name, fmt.Sprintf(format, args...))
}

func (s *sim) run(steps int) {
	s.disk.SetHook(s.hook)
	s.revive()
	for range steps {
		if s.stormy {
			s.scheduleFault()
		}
		s.now = s.now.Add(pick(s, 0, time.Millisecond, time.Second, time.Hour, -time.Hour))
		if err := s.step(); err != nil {
			s.logf("  failed: %v", err)
		}
		s.observe()
		if s.crashed || s.store.failed() != nil {
			s.revive()
		}
	}
	unspent := s.fault
	s.stormy = false
	s.heal()
	s.crash(true)
	s.revive()
	s.checkArchives()
	if err := s.store.Close(); err != nil {
		s.failf("closing: %v", err)
	}
	if counts := s.disk.Counts(); counts.OpenFiles+counts.Mappings > 0 {
		s.failf("left open: %+v", counts)
	}
	s.fault = unspent
}

const plenty = 1 << 40

func (s *sim) step() error {
	m := pick(s, s.logs...)
	switch s.random.IntN(40) {
	case 0, 1:
		return s.checkpoint()
	case 2, 3:
		s.logf("sweep")
		return s.store.Sweep()
	case 4, 5:
		s.logf("upkeep")
		return s.store.upkeep(s.chance(2))
	case 6:
		if s.rewrites {
			return s.dropTopic(m.id.Topic)
		}
	case 7, 8:
		if s.rewrites {
			return s.rewind(m)
		}
	case 9:
		return s.backup()
	case 10:
		s.logf("close")
		s.observe()
		err := s.store.Close()
		s.crash(false)
		return err
	}
	return s.quickStep(m)
}

// quickStep does something that may happen in the middle of a checkpoint.
func (s *sim) quickStep(m *model) error {
	l := s.log(m)
	switch s.random.IntN(12) {
	case 0:
		offset := s.random.Uint64N(m.next + 2)
		s.logf("trim %v to %d", m.id, offset)
		m.trimmed = max(m.trimmed, min(offset, l.Committed()))
		l.Trim(offset)
		return nil
	case 1:
		s.faultless(func() { s.compare(m, l) })
		return nil
	case 2:
		s.logf("sync")
		return s.store.Sync()
	case 3:
		if s.options.Replicated {
			next := s.random.Uint64N(l.Bounds().Written + 1)
			l.Commit(next)
			m.commitLimit = max(m.commitLimit, next)
		}
		return nil
	}
	for range 1 + s.random.IntN(3) {
		if err := s.publish(pick(s, m, m, pick(s, s.logs...))); err != nil {
			return err
		}
	}
	if s.chance(4) {
		return nil
	}
	s.logf("round")
	s.store.flushMu.Lock()
	defer s.store.flushMu.Unlock()
	return s.store.flush(false)
}

func (s *sim) log(m *model) *Log {
	l := s.store.Log(m.id)
	l.SetPolicy(m.policy)
	return l
}

func (s *sim) publish(m *model) error {
	payloads := make([][]byte, 1+s.random.IntN(3))
	for i := range payloads {
		// Few sizes, so that a stale batch often lies just where a new one could.
		payloads[i] = make([]byte, pick(s, 8, 8, 8, 120, 600))
		le.PutUint64(payloads[i], s.random.Uint64())
	}
	b, l := batchOf(payloads...), s.log(m)
	if err := s.writer.Append(l, b); err != nil {
		return err
	}
	s.logf("append %v %d to %d, %d bytes", m.id, b.Offset(), b.Next(), len(b))
	if b.Offset() != m.next {
		s.failf("%v gave offset %d, want %d", m.id, b.Offset(), m.next)
	}
	m.batches[m.next], m.next = b, b.Next()

	s.waiting++
	s.writer.AwaitPublished(l, b.Next(), WaiterFunc(func(err error) {
		if s.waiting--; err != nil {
			return
		}
		s.events["acknowledged"]++
		if m.written = max(m.written, b.Next()); !s.options.Sync.Batch {
			m.synced = max(m.synced, b.Next())
		}
	}))
	return nil
}

func (s *sim) checkpoint() error {
	s.logf("begin checkpoint")
	s.store.flushMu.Lock()
	begun, err := s.store.beginCheckpoint()
	s.store.flushMu.Unlock()
	if err != nil {
		return err
	}
	for range s.random.IntN(4) {
		if !s.crashed && s.quickStep(pick(s, s.logs...)) == nil {
			s.observe()
		}
	}
	s.logf("finish checkpoint")
	return s.store.finishCheckpoint(begun)
}

func (s *sim) dropTopic(topic protocol.TopicID) error {
	s.logf("drop %v", topic)
	err := s.store.DropTopic(topic)
	if err != nil && s.store.failed() != nil {
		s.dropping = &topic
	} else {
		s.forget(topic)
	}
	return err
}

func (s *sim) forget(topic protocol.TopicID) {
	for _, m := range s.logs {
		if m.id.Topic == topic {
			*m = *newModel(m.id, m.policy)
			m.rewritten = true
		}
	}
}

func (s *sim) rewind(m *model) error {
	// As in a change of role, a new tenure comes first.
	s.epoch++
	writer, err := s.store.Begin(s.t.Context(), s.epoch)
	if err != nil {
		return err
	}
	s.writer = writer
	s.observe()

	l := s.log(m)
	end := pick(s, s.random.Uint64N(m.next+1), m.next-min(m.next, s.random.Uint64N(8)), m.next+s.random.Uint64N(5))
	s.logf("rewind %v from %+v to %d", m.id, l.Bounds(), end)
	m.beginRewind(end, l.Bounds().First)
	if err := s.store.Rewind(map[*Log]uint64{l: end}); err != nil {
		return err
	}
	if got := l.Bounds().Next; got != *m.rewinding {
		s.failf("%v ends at %d, want %d", m.id, got, *m.rewinding)
	}
	m.endAt(l.Bounds())
	return nil
}

// backup restores a copy, and holds it to the model.
func (s *sim) backup() error {
	s.logf("backup")
	restored := disktest.New(0)
	if err := s.store.Backup(s.t.Context(), copyTo(restored)); err != nil {
		return err
	}
	s.checkFolder(restored)
	store, err := open(restored, s.options)
	if err != nil {
		s.failf("the backup does not start: %v", err)
	}
	for _, m := range s.logs {
		if next := store.Log(m.id).Bounds().Next; next != m.next {
			s.failf("the backup's %v ends at %d, want %d", m.id, next, m.next)
		}
		s.compare(m, store.Log(m.id))
	}
	return store.Close()
}
