package log

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"path"
	"slices"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// checkLog verifies a log's segments against what was promised of them. It takes the same view as
// recovery: what was vouched for must be there, and what follows is a tail.
func (c *checker) checkLog(id ID) (report Report, err error) {
	if slices.Contains(c.dropped, id.Topic) {
		return report, nil
	}
	p, dir := *c.promiseOf(id), path.Join(topicsDir, id.String())
	files, err := c.expectedFiles(dir, &p)
	if err != nil {
		return report, err
	}
	report.Logs = 1
	torn, next := false, uint64(0)
	for i, file := range files {
		a := c.newAudit(path.Join(dir, segmentName(file.base, segmentSuffix)), id, file.base)
		a.first = p.first
		torn = torn || c.lost == nil && file.base > p.vouched.base && file.base != next
		err := withMapped(c.fs, a.file, file.size, func(data []byte) error {
			sealed := i+1 < len(files) && (files[i+1].base <= p.vouched.base || c.lost != nil)
			switch {
			case torn:
				a.tornTail(data)
			case sealed:
				a.patched(data, p.patches[file.base])
				a.synced(data, files[i+1].base)
			default:
				torn = !a.last(data, &p, file.base, c.lost != nil)
			}
			return nil
		})
		if err != nil {
			f := unreadable(a.file, err)
			f.Damage = !isMissing(err) || i+1 == len(files) || files[i+1].base > p.first // or else swept meanwhile
			a.Findings = append(a.Findings, f)
		}
		index := path.Join(dir, segmentName(file.base, indexSuffix))
		if _, err := disk.ReadSealed(c.fs, index); errors.Is(err, disk.ErrDamaged) {
			a.Findings = append(a.Findings, Finding{File: index, Problem: "the index fails its checksum, and is rebuilt when needed"})
		}
		next = a.offset
		report.add(a.finish(file.size))
	}
	return report, nil
}

// expectedFiles lists a log's segments, with size 0 for those that should be there and are not.
func (c *checker) expectedFiles(dir string, p *promise) ([]segmentFile, error) {
	files, err := listSegments(c.fs, dir)
	sizes := map[uint64]int64{}
	for base := range p.patches {
		sizes[base] = 0
	}
	if c.lost == nil || p.vouched.next > 0 {
		sizes[p.vouched.base] = 0
	}
	for _, file := range files {
		sizes[file.base] = file.size
	}
	bases := slices.Sorted(maps.Keys(sizes))
	if c.lost == nil && p.first < bases[0] {
		bases = slices.Insert(bases, 0, p.first)
	}
	files = files[:0]
	for _, base := range bases {
		files = append(files, segmentFile{base, sizes[base]})
	}
	return files, err
}

// audit verifies one segment file, from its start on.
type audit struct {
	walker
	Report
	file    string
	first   uint64 // damage below this offset has expired
	scratch *[]byte
	visit   func(protocol.Batch) // each sound batch

	advance func(size int64)
	told    int64
}

func (c *checker) newAudit(file string, id ID, base uint64) *audit {
	const step = 4 << 20
	a := &audit{walker: walker{mark: id.mark(), place: place{0, base}}, file: file, scratch: &c.scratch, advance: c.advance}
	a.visit = func(protocol.Batch) {
		if a.at-a.told >= step {
			a.advance(a.at - a.told)
			a.told = a.at
		}
	}
	return a
}

func (a *audit) finish(size int64) Report {
	a.advance(max(0, size-a.told))
	if a.Bytes = size; size > 0 {
		a.Segments = 1
	}
	return a.Report
}

// last verifies a segment that may have a tail, and reports whether it is whole.
func (a *audit) last(data []byte, p *promise, base uint64, unsure bool) (whole bool) {
	if base == p.vouched.base {
		a.patched(data, p.patches[base])
		a.synced(data[:min(int64(len(data)), p.vouched.size)], p.vouched.next)
		a.at = p.vouched.size
	}
	a.data, a.end = data, math.MaxUint64
	for a.at < int64(len(data)) {
		beyond := a.walker
		if sound := beyond.step(); !sound && (!unsure || beyond.offset == math.MaxUint64) {
			a.tornTail(data)
			return false
		}
		a.verifyNext()
	}
	return true
}

func (a *audit) tornTail(data []byte) {
	if size := int64(len(data)) - a.at; size > 0 {
		a.Findings = append(a.Findings, Finding{File: a.file, At: a.at, Size: size,
			Problem: "a write that is unfinished and was never acknowledged; a start cuts it off"})
	}
}

// patched verifies a segment up to the end of the last part that the journal holds too.
func (a *audit) patched(data []byte, patches []patch) {
	for _, p := range patches {
		b, ok := protocol.FirstBatch(p.data)
		start := p.end.size - int64(len(p.data))
		if !ok || start < a.at {
			continue
		}
		a.synced(data[:min(int64(len(data)), start)], b.Offset())
		if p.end.size > int64(len(data)) || !bytes.Equal(data[start:p.end.size], p.data) {
			a.note(Finding{At: start, Size: int64(len(p.data)), First: b.Offset(), Next: p.end.next,
				Problem: "only the journal has them; a start writes them here"})
		}
		a.at = 0
		a.synced(p.data, p.end.next)
		a.at = p.end.size
	}
}

// synced verifies bytes that must hold the messages up to the offset end.
func (a *audit) synced(data []byte, end uint64) {
	for a.data, a.end = data, end; a.offset < end; {
		a.verifyNext()
	}
}

// archived verifies a file whose last offset nothing else gives.
func (a *audit) archived(data []byte) error {
	for a.data, a.end = data, math.MaxUint64; a.at < int64(len(data)); {
		a.verifyNext()
	}
	return nil
}

// verifyNext moves past one batch or one stretch of damage.
func (a *audit) verifyNext() {
	from, problem := a.place, "a batch's body fails its checksum"
	b, headed := a.batch()
	switch sound := a.step(); {
	case sound && a.recordsMatch(b):
		a.Messages += uint64(b.Count())
		a.visit(b)
		return
	case sound:
		problem = "a batch's records do not match its header"
	case headed:
	case a.at > from.at:
		problem = "no sound batch begins here"
	default:
		problem = "they are missing: the file is short, or a segment is gone"
	}
	f := Finding{Damage: a.offset > a.first, At: from.at, Size: max(0, a.at-from.at), First: from.offset, Next: a.offset, Problem: problem}
	if a.offset == math.MaxUint64 {
		f.Next = 0
	}
	// Expired segments go in any order, so a gap among them is nothing to report.
	if f.Damage || f.Size > 0 {
		a.note(f)
	}
}

func (a *audit) recordsMatch(b protocol.Batch) bool {
	if b.RecordsSize() > protocol.MaxBatch(protocol.MaxPayload) {
		return false
	}
	records, err := b.Records(a.scratch)
	count := 0
	for m := new(protocol.Message); records.Next(m); {
		count++
	}
	return err == nil && len(records) == 0 && count == b.Count()
}

// note adds a finding, or extends the last one if this continues it.
func (a *audit) note(f Finding) {
	if f.File = a.file; !f.Damage && f.Next <= a.first {
		f.Problem += "; they have expired"
	}
	if n := len(a.Findings); n > 0 {
		if last := &a.Findings[n-1]; last.Problem == f.Problem && last.At+last.Size == f.At {
			last.Size, last.Next = last.Size+f.Size, f.Next
			return
		}
	}
	a.Findings = append(a.Findings, f)
}
