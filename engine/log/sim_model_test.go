package log

import (
	"bytes"
	"maps"
	"math"
	"path"
	"slices"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// model is what one log was given, and what it has promised.
type model struct {
	id      ID
	policy  Policy
	batches map[uint64]protocol.Batch // by offset
	next    uint64

	synced      uint64 // survives anything
	written     uint64 // survives all but a power cut
	trimmed     uint64 // nothing from here on may be gone
	commitLimit uint64
	rewinding   *uint64 // the end asked of a Rewind that has not returned well
	rewritten   bool    // its offsets have been used twice, so its archive is not one history
}

func newModel(id ID, policy Policy) *model {
	return &model{id: id, policy: policy, batches: map[uint64]protocol.Batch{}}
}

func (m *model) beginRewind(end, first uint64) {
	for offset, b := range m.batches {
		if first <= end && offset < end && end < b.Next() {
			end = offset
		}
	}
	m.rewinding, m.rewritten = &end, true
}

// endAt takes the log's word for where it ends. What it has lost is gone for good, and what it has
// kept is promised.
func (m *model) endAt(b Bounds) {
	maps.DeleteFunc(m.batches, func(_ uint64, batch protocol.Batch) bool { return batch.Next() > b.Next })
	m.next, m.synced, m.written, m.rewinding = b.Next, b.Next, b.Next, nil
	m.trimmed, m.commitLimit = b.First, max(b.First, min(m.commitLimit, b.Next))
}

// observe notes what readers and a master could have learnt, which is promised as much as any reply.
func (s *sim) observe() {
	for _, m := range s.logs {
		if m.rewinding != nil || s.dropping != nil {
			continue
		}
		b := s.log(m).Bounds()
		m.synced = max(m.synced, b.Synced)
		switch {
		case b.Committed > b.Synced || b.First > b.Committed:
			s.failf("%v has bounds %+v", m.id, b)
		case s.options.Replicated && b.Committed > m.commitLimit:
			s.failf("%v committed %d, and the replicas have %d", m.id, b.Committed, m.commitLimit)
		case !s.options.Replicated && b.Committed != b.Synced:
			s.failf("%v does not commit what it has synced: %+v", m.id, b)
		}
	}
}

// reconcile holds a recovered store to its promises.
func (s *sim) reconcile() {
	if topic := s.dropping; topic != nil {
		s.dropping = nil
		kept := func(m *model) bool { return m.id.Topic == *topic && s.log(m).Bounds().Next > 0 }
		if !slices.ContainsFunc(s.logs, kept) {
			s.forget(*topic)
		}
	}
	for _, m := range s.logs {
		l := s.log(m)
		b := l.Bounds()
		s.logf("  %v has %+v", m.id, b)
		switch {
		case m.rewinding != nil && b.Next == *m.rewinding:
			if b.First == b.Next {
				m.trimmed = b.First
			}
		case b.Next < max(m.synced, m.written):
			s.failf("%v ends at %d, having promised %d synced and %d written", m.id, b.Next, m.synced, m.written)
		case b.Next > m.next:
			s.failf("%v ends at %d, and was given only %d", m.id, b.Next, m.next)
		case b.Next < m.next:
			s.event("lost unacknowledged")
		}
		s.compare(m, l)
		m.endAt(b)
	}
	s.observe()
	s.checkFolder(s.disk)
}

// compare reads all of a log.
func (s *sim) compare(m *model, l *Log) {
	bounds := l.Bounds()
	if bounds.First > m.trimmed {
		s.failf("%v begins at %d, and was trimmed only to %d", m.id, bounds.First, m.trimmed)
	}
	epochs := l.Epochs()
	for at := bounds.First; at < bounds.Written; {
		before := at
		err := l.ReadWritten(at, math.MaxUint64, 1000, func(run Run) error {
			for b := range run.All() {
				if b.Offset() > at || !bytes.Equal(b, m.batches[b.Offset()]) {
					s.failf("%v has a wrong batch at offset %d", m.id, at)
				}
				if begun := epochsBefore(epochs, b.Next()); len(begun) == 0 || begun[len(begun)-1].Epoch != b.Epoch() {
					s.failf("%v has epoch %d at offset %d, and the history %v", m.id, b.Epoch(), at, epochs)
				}
				at = b.Next()
			}
			return nil
		})
		if err != nil || at == before {
			s.failf("%v cannot be read at %d: %v", m.id, at, err)
		}
	}
}

func (s *sim) checkFolder(fsys disk.FS) {
	if _, err := readIdentity(fsys); isMissing(err) && s.epoch == 0 {
		return // the first start did not get so far
	}
	if report, err := checkStore(fsys, nil); err != nil || report.Damaged() {
		s.failf("Check found damage: %v %v", report.Findings, err)
	}
}

// checkArchives finds every batch of an archived log, in the archive or still in the log's folder.
func (s *sim) checkArchives() {
	for _, m := range s.logs {
		if !m.policy.Archive || m.rewritten {
			continue
		}
		missing := maps.Clone(m.batches)
		for _, root := range []string{archiveDir, topicsDir} {
			dir := path.Join(root, m.id.String())
			for _, file := range must(listSegments(s.disk, dir)) {
				damage := must(ReadArchive(s.disk, path.Join(dir, segmentName(file.base, segmentSuffix)), func(b protocol.Batch) error {
					if bytes.Equal(b, m.batches[b.Offset()]) {
						delete(missing, b.Offset())
					}
					return nil
				}))
				if len(damage) > 0 {
					s.failf("the archive is damaged: %v", damage)
				}
				if root == archiveDir {
					s.event("archived")
				}
			}
		}
		if len(missing) > 0 {
			s.failf("%v lost %v on the way to the archive", m.id, slices.Sorted(maps.Keys(missing)))
		}
	}
}
