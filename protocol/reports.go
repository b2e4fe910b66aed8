package protocol

import "time"

// Info is the greeting. A broker sends it again when routes have changed.
type Info struct {
	ImagoVersion string `json:"imago_version"`
	MaxPayload   int    `json:"max_payload"`
	AuthRequired bool   `json:"auth_required,omitempty"`
	TLSRequired  bool   `json:"tls_required,omitempty"`

	// NATS clients choose their features by these.
	ServerID   string `json:"server_id"`
	ServerName string `json:"server_name"`
	Version    string `json:"version,omitempty"`
	Proto      int    `json:"proto,omitempty"`
	Headers    bool   `json:"headers,omitempty"`
	JetStream  bool   `json:"jetstream,omitempty"`
}

// TopicReport is the ROW of TOPIC INFO, and without Partitions of TOPIC LIST.
type TopicReport struct {
	Name           string            `json:"name"`
	ID             TopicID           `json:"id"`
	Settings       TopicSettings     `json:"settings"`
	PartitionCount int               `json:"partition_count"`
	KeyedCount     int               `json:"keyed_count"` // partitions over which keys are spread
	Messages       uint64            `json:"messages"`
	Bytes          int64             `json:"bytes"`
	Delayed        uint64            `json:"delayed"` // messages that are not yet due
	Partitions     []PartitionReport `json:"partitions,omitempty"`
	Unreachable    []string          `json:"unreachable,omitempty"` // shards that did not answer, and so are not counted
}

// PartitionReport describes a partition.
type PartitionReport struct {
	Partition int       `json:"partition"`
	Shard     string    `json:"shard,omitempty"`
	First     uint64    `json:"first"`
	Next      uint64    `json:"next"`
	Bytes     int64     `json:"bytes"`
	Segments  int       `json:"segments"`
	LastTime  time.Time `json:"last_time,omitzero"`
}

// BrokerReport is the ROW of STATS. Its counts run from the broker's start.
type BrokerReport struct {
	Version     string   `json:"version"`
	StorageID   string   `json:"storage_id"`
	Uptime      Duration `json:"uptime"`
	Connections int      `json:"connections"`
	Topics      int      `json:"topics"`
	Partitions  int      `json:"partitions"`

	MessagesIn  uint64 `json:"messages_in"`
	BytesIn     uint64 `json:"bytes_in"`
	MessagesOut uint64 `json:"messages_out"`
	BytesOut    uint64 `json:"bytes_out"`
	Duplicates  uint64 `json:"duplicates"`
	// DedupeCutShort counts the ids forgotten before their window ended, for lack of room.
	DedupeCutShort uint64 `json:"dedupe_cut_short"`

	SyncMode  string `json:"sync_mode"`
	Syncs     uint64 `json:"syncs"`
	DiskFree  int64  `json:"disk_free"`
	Storage   string `json:"storage"`    // "ok", or why publishes are refused
	Damaged   uint64 `json:"damaged"`    // times that a read or a recovery met damage
	HeapBytes uint64 `json:"heap_bytes"` // live at the last collection
}

// ReloadReport is the ROW of RELOAD.
type ReloadReport struct {
	Changed      []string `json:"changed"`
	NeedsRestart []string `json:"needs_restart"`
}
