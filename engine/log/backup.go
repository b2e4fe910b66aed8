package log

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// Backup calls emit with each file of a data folder that holds every log as it was at one instant.
// The contents are valid only during the call. Appends go on meanwhile, and expired segments stay
// until the backup ends or the disk fills.
//
// The copy has no storage id, indexes or archives. Its imago.json comes last, so a part of it never
// starts.
func (s *Store) Backup(ctx context.Context, emit func(path string, size int64, contents io.Reader) error) error {
	s.checkpointMu.Lock() // so that no sweep is under way
	s.backups.Add(1)
	s.checkpointMu.Unlock()
	defer s.backups.Add(-1)

	b := backup{Store: s, seen: map[protocol.TopicID][]*Log{}, emit: func(path string, size int64, contents io.Reader) error {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return emit(path, size, contents)
	}}
	// What the engine keeps beside a log describes that log, so it must not be newer than the instant.
	for _, l := range s.Logs() {
		if err := b.copyLooseFiles(l.Dir()); err != nil {
			return err
		}
		b.seen[l.id.Topic] = append(b.seen[l.id.Topic], l)
	}
	if err := b.takeInstant(); err != nil {
		return err
	}
	var c checkpoint
	for _, topic := range slices.Sorted(maps.Keys(b.topics)) {
		if err := b.copyTopic(topic, &c); err != nil {
			return err
		}
	}
	// Without it the copy could not rejoin its shard. It must know of every epoch in the logs.
	if _, err := b.copyFile(MembershipName, wholeFile); err != nil {
		return err
	}
	if s.rewinds.Load() != b.rewindsBefore {
		return protocol.Unavailable.Errorf("the broker cut its logs to follow a new master during the backup; run it again")
	}
	if err := b.emitBytes(checkpointName, disk.Seal(c.encode())); err != nil {
		return err
	}
	return b.emitBytes(IdentityName, identity{Format: Format}.encode())
}

type backup struct {
	*Store
	emit          func(path string, size int64, contents io.Reader) error
	topics        map[protocol.TopicID][]frozenLog
	seen          map[protocol.TopicID][]*Log // at any time
	rewindsBefore uint64
}

// frozenLog is a log at the backup's instant.
type frozenLog struct {
	log   *Log
	state logState
	files []segmentFile
}

func (b *backup) takeInstant() error {
	topics, err := ListTopics(b.fs)
	if err != nil {
		return err
	}
	b.topics = map[protocol.TopicID][]frozenLog{}
	for _, topic := range slices.AppendSeq(topics, maps.Keys(b.seen)) {
		b.topics[topic] = nil
	}

	b.flushMu.Lock()
	defer b.flushMu.Unlock()
	if err := b.settle(); err != nil {
		return err
	}
	b.rewindsBefore = b.rewinds.Load()
	for _, l := range b.Logs() {
		if frozen, written := l.freeze(); written {
			b.topics[l.id.Topic] = append(b.topics[l.id.Topic], frozen)
			b.seen[l.id.Topic] = append(b.seen[l.id.Topic], l)
		}
	}
	return nil
}

func (l *Log) freeze() (frozen frozenLog, written bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	frozen = frozenLog{log: l, state: l.state()}
	for _, seg := range l.segments[max(0, l.segmentAt(l.first)):] {
		if size := seg.size.Load(); size > 0 {
			frozen.files = append(frozen.files, segmentFile{seg.base, size})
		}
	}
	return frozen, len(l.segments) > 0
}

// copyTopic emits a topic's files, and adds its logs to the copy's checkpoint.
func (b *backup) copyTopic(topic protocol.TopicID, c *checkpoint) error {
	gone, err := b.copySegments(topic)
	if err != nil {
		return err
	}
	// The topic's own record must not be older than the instant, or it could lack a partition.
	dir := TopicDir(topic)
	found, err := b.copyFile(path.Join(dir, TopicName), wholeFile)
	if err == nil && !found {
		_, err = b.copyFile(path.Join(dir, DeletedName), wholeFile)
	}
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(b.seen[topic], (*Log).isDropped):
		c.dropped = append(c.dropped, topic) // the copy's first start removes what it has of it
		return nil
	case gone != "":
		return protocol.Storage.Errorf("%s went before it was copied, as when retention must free a full disk; run the backup again", gone)
	}
	for _, frozen := range b.topics[topic] {
		c.logs = append(c.logs, frozen.state)
	}
	return nil
}

// copySegments stops at a file that is gone, and returns its name.
func (b *backup) copySegments(topic protocol.TopicID) (gone string, err error) {
	for _, frozen := range b.topics[topic] {
		for _, file := range frozen.files {
			name := frozen.log.SegmentPath(file.base, segmentSuffix)
			if found, err := b.copyFile(name, file.size); err != nil || !found {
				return name, err
			}
		}
	}
	return "", nil
}

func (l *Log) isDropped() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped
}

// copyLooseFiles emits the engine's files in a log's folder. Each is replaced whole, by disk.WriteFile.
func (b *backup) copyLooseFiles(dir string) error {
	entries, err := listIfPresent(b.fs, dir)
	for _, entry := range entries {
		_, _, ofSegment := parseSegmentName(entry.Name)
		leftOver := strings.HasPrefix(entry.Name, cutPrefix) || strings.HasSuffix(entry.Name, disk.TemporarySuffix)
		if err == nil && !entry.IsDir && !ofSegment && !leftOver {
			_, err = b.copyFile(path.Join(dir, entry.Name), wholeFile)
		}
	}
	return err
}

const wholeFile = 1<<63 - 1

func (b *backup) copyFile(name string, most int64) (found bool, err error) {
	f, err := b.fs.Open(name)
	if isMissing(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	size = min(size, most)
	return true, b.emit(name, size, io.NewSectionReader(f, 0, size))
}

func (b *backup) emitBytes(name string, data []byte) error {
	return b.emit(name, int64(len(data)), bytes.NewReader(data))
}
