// Package conf reads a broker's configuration from a file, the environment and flags, and refuses by
// name whatever it does not understand. Of imago it imports only protocol.
package conf

import (
	"log/slog"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Words with a meaning of their own in a configuration.
const (
	Off        = "off"    // for http: no HTTP listener
	AnyTopic   = "*"      // the entry in topics for those that are created on first use
	SyncAlways = "always" // a reply follows the fsync
	SyncBatch  = "batch"  // a reply follows the write, and the fsync follows a threshold
)

// Config is a broker's configuration, with every default and inherited value filled in.
type Config struct {
	Listen    string
	Advertise string   // "": the address listened on
	HTTP      string   // an address, or Off
	HTTPHosts []string // further names under which HTTP answers
	Data      string
	Sync      Sync
	Limits    Limits
	Topics    []Topic
	TLS       TLS
	Users     []User
	// AllowAnonymous lets a broker with no users listen beyond loopback.
	AllowAnonymous bool
	LogLevel       slog.Level
	Cluster        *Cluster // nil: standalone
}

// Sync says when messages are flushed to disk. The thresholds are 0 unless Mode is SyncBatch.
type Sync struct {
	Mode     string
	Messages int
	Bytes    int64
	Interval time.Duration
}

// Limits bound what clients may ask of a broker.
type Limits struct {
	MaxMessage     int64
	MaxConnections int
	MaxPartitions  int // on this broker, over all topics
	RequestTimeout time.Duration
}

// Topic is a topic that the broker creates as it starts, or the AnyTopic entry.
type Topic struct {
	Name     string
	Settings protocol.TopicSettings
}

// TLS names PEM files. With no Cert the broker speaks plain TCP.
type TLS struct {
	Cert, Key string
	CA        string // what other brokers' certificates are checked against; "": the system's roots
}

// User is someone who may log in. Each right is a list of topic patterns.
type User struct {
	Name                    string
	PasswordHash            string // bcrypt
	Publish, Consume, Admin []string
}

// Cluster makes the broker a member of a cluster.
type Cluster struct {
	ZooKeeper      []string
	Root           string
	BrokerID       int
	Shard          string
	SessionTimeout time.Duration
	MinInSync      int    // 0: half the roster, rounded up
	ReplicaReads   int64  // a reader more bytes behind than this is sent to a replica; 0: never
	Secret         string // with which brokers authenticate each other
	ZooKeeperAuth  string // user:password, for digest ACLs
}

// Default is the configuration of a broker that is given none.
func Default() Config {
	return Config{
		Listen: "127.0.0.1:4272",
		HTTP:   "127.0.0.1:4273",
		Data:   "data",
		Sync:   Sync{Mode: SyncAlways},
		Limits: Limits{
			MaxMessage:     8 << 20,
			MaxConnections: 65536,
			MaxPartitions:  100_000,
			RequestTimeout: 30 * time.Second,
		},
		Topics: []Topic{{Name: AnyTopic, Settings: protocol.DefaultTopicSettings()}},
	}
}

func defaultBatchSync() Sync {
	return Sync{Mode: SyncBatch, Messages: 1000, Bytes: 16 << 20, Interval: time.Second}
}

func defaultCluster() *Cluster {
	const noBrokerID = -1
	return &Cluster{
		Root:           "/imago",
		BrokerID:       noBrokerID,
		SessionTimeout: 4 * time.Second,
		ReplicaReads:   percentOfMemory(40),
	}
}

func percentOfMemory(percent float64) int64 { return int64(float64(memorySize()) * percent / 100) }
