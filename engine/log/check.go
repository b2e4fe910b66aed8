package log

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/imagomq/imago/engine/disk"
)

// Report is what Check found.
type Report struct {
	Logs     int       `json:"logs"`
	Segments int       `json:"segments"` // archived ones included, as in Messages and Bytes
	Messages uint64    `json:"messages"` // that are sound
	Bytes    int64     `json:"bytes"`
	Findings []Finding `json:"findings"`
}

// Damaged reports whether any finding is damage.
func (r *Report) Damaged() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Damage })
}

func (r *Report) add(part Report) {
	r.Logs += part.Logs
	r.Segments += part.Segments
	r.Messages += part.Messages
	r.Bytes += part.Bytes
	r.Findings = append(r.Findings, part.Findings...)
}

// Finding is a part of a file that is not as it should be.
type Finding struct {
	// Damage is false for what the broker puts right by itself with no loss, such as a torn tail.
	Damage bool   `json:"damage"`
	File   string `json:"file"`
	// At and Size give the bytes; Size is 0 if there are none to point at.
	At   int64 `json:"at"`
	Size int64 `json:"size"`
	// First and Next give the offsets concerned; Next is 0 if they are none or not known.
	First   uint64 `json:"first"`
	Next    uint64 `json:"next"`
	Problem string `json:"problem"`
}

func (f Finding) String() string {
	text := f.File
	if f.Size > 0 {
		text += fmt.Sprintf(", bytes %d to %d", f.At, f.At+f.Size-1)
	}
	if f.Next > f.First {
		text += fmt.Sprintf(", offsets %d to %d", f.First, f.Next-1)
	}
	return text + ": " + f.Problem
}

// Check verifies a data folder as a start would find it, and changes nothing. It takes no lock: where
// it seems to meet damage, it looks again in case a running broker has moved on. The error is for a
// folder that cannot be checked at all. progress, if not nil, is told of the bytes done.
func Check(fsys disk.FS, progress func(done, total int64)) (Report, error) {
	report, err := checkStore(fsys, progress)
	if err != nil {
		return report, err
	}
	topics, err := ListTopics(fsys)
	for _, topic := range topics {
		if problem := checkTopicRecord(fsys, TopicDir(topic)); problem != "" {
			report.Findings = append(report.Findings, Finding{Damage: true, File: path.Join(TopicDir(topic), TopicName),
				Problem: problem + "; the broker does not start until it is restored from a backup"})
		}
	}
	return report, err
}

func checkTopicRecord(fsys disk.FS, dir string) (problem string) {
	_, err := disk.ReadSealed(fsys, path.Join(dir, TopicName))
	if isMissing(err) {
		var entries []disk.Entry
		entries, err = listIfPresent(fsys, dir)
		hasLogs := slices.ContainsFunc(entries, func(e disk.Entry) bool { return e.IsDir })
		// A running broker may be creating or deleting the topic.
		if hasLogs && !slices.ContainsFunc(entries, func(e disk.Entry) bool { return e.Name == DeletedName || e.Name == TopicName }) {
			return "the topic's record is missing"
		}
	}
	if errors.Is(err, disk.ErrDamaged) {
		return "the topic's record fails its checksum"
	} else if err != nil {
		return fmt.Sprintf("the topic's record cannot be read: %v", err)
	}
	return ""
}

// checkStore is Check for the files that the store itself writes.
func checkStore(fsys disk.FS, progress func(done, total int64)) (Report, error) {
	c := &checker{fs: fsys, progress: progress, report: Report{Findings: []Finding{}}}
	id, err := readIdentity(fsys)
	if isMissing(err) {
		err = fmt.Errorf("there is no %s, so this is not a data folder, or is an unfinished backup", IdentityName)
	}
	if err != nil {
		return c.report, err
	}
	c.journal = disk.NewJournal(fsys, id.salt())
	for _, step := range []func() error{c.readPromises, c.plan, c.checkLogs, c.checkArchives} {
		if err := step(); err != nil {
			return c.report, err
		}
	}
	c.advance(c.total - c.done)
	return c.report, nil
}

type checker struct {
	fs      disk.FS
	journal *disk.Journal
	report  Report
	promises

	logs, archives []ID
	progress       func(done, total int64)
	done, total    int64
	scratch        []byte
}

// promises are what the checkpoint and the journal say that the logs hold.
type promises struct {
	*checkpoint
	byLog map[ID]*promise
	holes []disk.Hole
}

type promise struct {
	first   uint64
	vouched tail
	patches map[uint64][]patch // by segment, in order
}

// patch is bytes of a segment that the journal holds too.
type patch struct {
	end  tail
	data []byte
}

// looks is how often Check reads what a running broker keeps changing.
const looks = 4

func (c *checker) readPromises() error {
	for look := 1; ; look++ {
		if err := c.replay(); err != nil {
			return err
		}
		moved, err := c.hasMoved()
		if err != nil || look == looks || !moved && len(c.holes) == 0 {
			return err
		}
	}
}

// hasMoved reports whether a broker has made a checkpoint since the promises were read.
func (c *checker) hasMoved() (bool, error) {
	now, err := readCheckpoint(c.fs, c.journal)
	return err == nil && now.generation != c.generation, err
}

func (c *checker) replay() error {
	saved, err := readCheckpoint(c.fs, c.journal)
	if err != nil {
		return err
	}
	c.promises = promises{checkpoint: saved, byLog: map[ID]*promise{}}
	for _, state := range saved.logs {
		p := c.promiseOf(state.id)
		p.first, p.vouched = state.first, state.end
	}
	note := func(id ID, end tail, data []byte) error {
		p := c.promiseOf(id)
		if p.vouched = end; len(data) > 0 {
			p.patches[end.base] = append(p.patches[end.base], patch{end, data})
		}
		return nil
	}
	c.holes, err = saved.replay(c.fs, c.journal, note)
	return err
}

func (c *checker) promiseOf(id ID) *promise {
	if c.byLog[id] == nil {
		c.byLog[id] = &promise{patches: map[uint64][]patch{}}
	}
	return c.byLog[id]
}

// plan finds what there is to check, and reports on the checkpoint and the journal.
func (c *checker) plan() error {
	ids, err := listLogs(c.fs, topicsDir)
	if err != nil {
		return err
	}
	if c.archives, err = listLogs(c.fs, archiveDir); err != nil {
		return err
	}
	if c.lost != nil && len(ids) > 0 {
		c.found(Finding{Damage: true, File: checkpointName, Problem: "it is missing or fails its checksum; a start walks every segment instead"})
	}
	for _, hole := range c.holes {
		c.found(Finding{Damage: true, File: hole.File, At: hole.At, Size: hole.Size,
			Problem: "synced frames fail their checksum; messages are lost only if a segment is reported too"})
	}
	for _, id := range ids {
		c.promiseOf(id)
	}
	c.logs = slices.SortedFunc(maps.Keys(c.byLog), ID.Compare)
	return errors.Join(c.measure(topicsDir, c.logs), c.measure(archiveDir, c.archives))
}

func (c *checker) measure(root string, ids []ID) error {
	for _, id := range ids {
		files, err := listSegments(c.fs, path.Join(root, id.String()))
		if err != nil {
			return err
		}
		for _, file := range files {
			c.total += file.size
		}
	}
	return nil
}

func (c *checker) found(f Finding) { c.report.Findings = append(c.report.Findings, f) }

func (c *checker) advance(size int64) {
	if c.done = min(c.done+size, c.total); c.progress != nil {
		c.progress(c.done, c.total)
	}
}

func unreadable(name string, err error) Finding {
	return Finding{Damage: true, File: name, Problem: fmt.Sprintf("it cannot be read: %v", err)}
}

func (c *checker) checkLogs() error {
	for _, id := range c.logs {
		for look := 1; ; look++ {
			part, err := c.checkLog(id)
			moved := false
			if err == nil && part.Damaged() && look < looks {
				moved, err = c.hasMoved()
			}
			if err != nil {
				return err
			}
			if !moved {
				c.report.add(part)
				break
			}
			if err := c.readPromises(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *checker) checkArchives() error {
	for _, id := range c.archives {
		dir := path.Join(archiveDir, id.String())
		files, err := listSegments(c.fs, dir)
		if err != nil {
			return err
		}
		for _, file := range files {
			a := c.newAudit(path.Join(dir, segmentName(file.base, segmentSuffix)), id, file.base)
			if err := withMapped(c.fs, a.file, file.size, a.archived); err != nil && !isMissing(err) {
				a.Findings = append(a.Findings, unreadable(a.file, err))
			}
			c.report.add(a.finish(file.size))
		}
	}
	return nil
}
