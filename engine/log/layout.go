package log

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// A data folder holds:
//
//	imago.json                     the format version and the storage id
//	checkpoint                     where each log stood when the journal's generation began
//	journal.0, journal.1
//	membership                     the cluster's record of whose folder this is; sealed
//	reserve
//	unsettled                      present while recovery cuts a torn tail
//	topics/<topic id>/topic        the engine's record of the topic; sealed (disk.Seal)
//	topics/<topic id>/deleted      that record, renamed as the first step of deleting the topic
//	topics/<topic id>/<log>/       <log> is a partition's number, or as in kindNames
//	    <first offset>.log         a segment: batches, and nothing else
//	    <first offset>.<other>     derived from that segment, and removed with it
//	    cut-<time>-<offset>        bytes that recovery cut off
//	archive/<topic id>/<log>/      expired segments that were to be kept
const (
	IdentityName   = "imago.json"
	MembershipName = "membership"
	TopicName      = "topic"
	DeletedName    = "deleted"

	checkpointName = "checkpoint"
	unsettledName  = "unsettled"
	topicsDir      = "topics"
	archiveDir     = "archive"
	segmentSuffix  = ".log"
	indexSuffix    = ".index"

	// Format is the version of everything in a data folder.
	Format = 1
)

var le = binary.LittleEndian

// ID names a log.
type ID struct {
	Topic     protocol.TopicID
	Kind      Kind
	Partition uint32
}

// Kind is what a log holds.
type Kind uint8

// The kinds of log.
const (
	Messages Kind = iota // a partition
	Delayed              // a partition's messages that are not yet due
	Groups               // the state of a topic's groups; its Partition is 0
	Schedule             // the progress of a partition's delayed messages
)

var kindNames = [...]string{Messages: "", Delayed: "delayed-", Groups: "groups-", Schedule: "schedule-"}

// String is the log's path below the topics folder.
func (id ID) String() string {
	return fmt.Sprintf("%s/%s%d", id.Topic, kindNames[id.Kind], id.Partition)
}

// Compare orders ids.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Topic, other.Topic), cmp.Compare(id.Kind, other.Kind), cmp.Compare(id.Partition, other.Partition))
}

// IDSize is the size of an encoded ID: u64 topic, u8 kind, u32 partition.
const IDSize = 13

// Append encodes the id.
func (id ID) Append(dst []byte) []byte {
	return le.AppendUint32(append(le.AppendUint64(dst, uint64(id.Topic)), byte(id.Kind)), id.Partition)
}

// DecodeID reads an id from the start of data.
func DecodeID(data []byte) (ID, bool) {
	if len(data) < IDSize || int(data[8]) >= len(kindNames) {
		return ID{}, false
	}
	return ID{protocol.TopicID(le.Uint64(data)), Kind(data[8]), le.Uint32(data[9:])}, true
}

// mark is stamped on each of the log's batches, to tell them from a batch inside a payload.
func (id ID) mark() uint32 { return protocol.Checksum(id.Append(nil)) }

func parseLogName(topic protocol.TopicID, name string) (ID, bool) {
	for kind, prefix := range kindNames {
		digits, ok := strings.CutPrefix(name, prefix)
		if n, err := strconv.ParseUint(digits, 10, 32); ok && err == nil && strconv.FormatUint(n, 10) == digits {
			return ID{topic, Kind(kind), uint32(n)}, true
		}
	}
	return ID{}, false
}

// TopicDir is the folder of a topic's logs.
func TopicDir(topic protocol.TopicID) string { return path.Join(topicsDir, topic.String()) }

// ListTopics returns the ids of the topics that have a folder.
func ListTopics(fsys disk.FS) ([]protocol.TopicID, error) { return listTopics(fsys, topicsDir) }

func listTopics(fsys disk.FS, root string) ([]protocol.TopicID, error) {
	entries, err := listIfPresent(fsys, root)
	var topics []protocol.TopicID
	for _, entry := range entries {
		var id protocol.TopicID
		if entry.IsDir && id.UnmarshalText([]byte(entry.Name)) == nil && id.String() == entry.Name {
			topics = append(topics, id)
		}
	}
	return topics, err
}

// listLogs returns the logs that have a folder under topicsDir or archiveDir.
func listLogs(fsys disk.FS, root string) ([]ID, error) {
	topics, err := listTopics(fsys, root)
	if err != nil {
		return nil, err
	}
	var ids []ID
	for _, topic := range topics {
		entries, err := listIfPresent(fsys, path.Join(root, topic.String()))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if id, ok := parseLogName(topic, entry.Name); ok && entry.IsDir {
				ids = append(ids, id)
			}
		}
	}
	return ids, nil
}

type segmentFile struct {
	base uint64
	size int64
}

// listSegments returns the segments in a folder, oldest first.
func listSegments(fsys disk.FS, dir string) (files []segmentFile, err error) {
	entries, err := listIfPresent(fsys, dir)
	for _, entry := range entries {
		if base, suffix, ok := parseSegmentName(entry.Name); ok && suffix == segmentSuffix {
			files = append(files, segmentFile{base, entry.Size})
		}
	}
	return files, err
}

func listIfPresent(fsys disk.FS, dir string) ([]disk.Entry, error) {
	entries, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func segmentName(base uint64, suffix string) string { return fmt.Sprintf("%020d%s", base, suffix) }

// parseSegmentName splits the name of a segment, or of a file derived from one.
func parseSegmentName(name string) (base uint64, suffix string, ok bool) {
	const digits = 20
	if len(name) <= digits || name[digits] != '.' {
		return 0, "", false
	}
	base, err := strconv.ParseUint(name[:digits], 10, 64)
	return base, name[digits:], err == nil
}

// identity is the contents of imago.json.
type identity struct {
	Format int `json:"format"`
	// StorageID is left out of a backup, so that each restored copy gets its own.
	StorageID string `json:"storage_id,omitempty"`
}

func (id identity) salt() uint64 { return uint64(protocol.Checksum([]byte(id.StorageID))) }

func readIdentity(fsys disk.FS) (identity, error) {
	var id identity
	data, err := disk.ReadFile(fsys, IdentityName)
	if err != nil {
		return id, err
	}
	if err := json.Unmarshal(data, &id); err != nil || id.Format < 1 {
		return id, fmt.Errorf("%s does not give the folder's format; restore it from a backup", IdentityName)
	}
	if id.Format > Format {
		return id, fmt.Errorf("%s says format %d, and this imago reads up to format %d; run a newer imago", IdentityName, id.Format, Format)
	}
	return id, nil
}

// establishIdentity reads the folder's identity, and gives a new folder or a restored backup its own.
func establishIdentity(fsys disk.FS) (identity, error) {
	id, err := readIdentity(fsys)
	if errors.Is(err, fs.ErrNotExist) {
		topics, listErr := ListTopics(fsys)
		if err = listErr; len(topics) > 0 {
			err = fmt.Errorf("the folder has topics but no %s; restore that file from a backup", IdentityName)
		}
	}
	if err != nil || id.StorageID != "" {
		return id, err
	}
	id = identity{Format: Format, StorageID: strings.ToLower(rand.Text())}
	return id, disk.WriteFile(fsys, IdentityName, id.encode())
}

func (id identity) encode() []byte {
	data, _ := json.Marshal(id) // a number and a string always encode
	return append(data, '\n')
}

// PeekStorageID reads a folder's storage id without opening it. It is "" if the folder is new or a
// restored backup.
func PeekStorageID(fsys disk.FS) (string, error) {
	id, err := readIdentity(fsys)
	if isMissing(err) {
		return "", nil
	}
	return id.StorageID, err
}
