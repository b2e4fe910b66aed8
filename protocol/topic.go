package protocol

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// TopicID tells a topic from an earlier one of the same name. It is random, and written in hex.
type TopicID uint64

func (id TopicID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// MarshalText writes the id in hex, which a JSON number could not hold exactly.
func (id TopicID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *TopicID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*id = TopicID(n)
	return err
}

// Duration is a time.Duration that is written with its unit in JSON.
type Duration time.Duration

func (d Duration) String() string { return FormatDuration(time.Duration(d)) }

// MarshalText writes the duration as ParseDuration reads it.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is ParseDuration.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// TopicSettings are what an operator chooses for a topic.
type TopicSettings struct {
	Partitions   int       `json:"partitions"` // per shard
	Segment      int64     `json:"segment"`    // bytes
	Retention    Retention `json:"retention"`
	DedupeWindow Duration  `json:"dedupe_window"` // 0: ids are not compared
	MaxAttempts  int       `json:"max_attempts"`
}

// Retention says when messages expire, and what becomes of them. A limit of 0 is no limit.
type Retention struct {
	Age   Duration `json:"age"`
	Bytes int64    `json:"bytes"` // per partition
	Then  string   `json:"then"`  // ThenDelete or ThenArchive
}

// What becomes of an expired segment.
const (
	ThenDelete  = "delete"
	ThenArchive = "archive"
)

// Limits of a topic's settings.
const (
	MinSegment     = 4 << 10
	MaxSegment     = 1 << 30
	MaxMaxAttempts = 10_000
)

// DefaultTopicSettings are those of a topic for which nothing is chosen.
func DefaultTopicSettings() TopicSettings {
	return TopicSettings{
		Partitions:   1,
		Segment:      256 << 20,
		Retention:    Retention{Age: Duration(7 * 24 * time.Hour), Then: ThenDelete},
		DedupeWindow: Duration(10 * time.Minute),
		MaxAttempts:  16,
	}
}

// Check names the first setting that is out of its range.
func (s TopicSettings) Check() error {
	switch {
	case s.Partitions < 1 || s.Partitions > MaxPartitions:
		return Syntax.Errorf("partitions must be from 1 to %d, not %d", MaxPartitions, s.Partitions)
	case s.Segment < MinSegment || s.Segment > MaxSegment:
		return Syntax.Errorf("segment must be from 4KiB to 1GiB, not %d bytes", s.Segment)
	case s.Retention.Then != ThenDelete && s.Retention.Then != ThenArchive:
		return Syntax.Errorf("retention.then must be delete or archive, not %s", Excerpt(s.Retention.Then))
	case s.Retention.Age < 0 || s.Retention.Bytes < 0 || s.DedupeWindow < 0:
		return Syntax.Errorf("retention.age, retention.bytes and dedupe_window cannot be negative")
	case s.MaxAttempts < 1 || s.MaxAttempts > MaxMaxAttempts:
		return Syntax.Errorf("max_attempts must be from 1 to %d, not %d", MaxMaxAttempts, s.MaxAttempts)
	}
	return nil
}

// With returns the settings as changed by the options of a TOPIC CREATE or TOPIC UPDATE.
func (s TopicSettings) With(request *Frame) (TopicSettings, error) {
	o := request.Operands()
	s.Partitions = o.Int("partitions", s.Partitions, 1, MaxPartitions)
	s.Segment = o.Size("segment", s.Segment)
	s.Retention.Age = Duration(o.Duration("retention.age", time.Duration(s.Retention.Age), math.MaxInt64))
	s.Retention.Bytes = o.Size("retention.bytes", s.Retention.Bytes)
	if then := o.Choice("retention.then", ThenDelete, ThenArchive); then != "" {
		s.Retention.Then = then
	}
	s.DedupeWindow = Duration(o.Duration("dedupe_window", time.Duration(s.DedupeWindow), math.MaxInt64))
	s.MaxAttempts = o.Int("max_attempts", s.MaxAttempts, 1, MaxMaxAttempts)
	if err := o.Err(); err != nil {
		return s, err
	}
	return s, s.Check()
}

// Topic is a topic's definition, as it is stored and as every broker of a cluster agrees on it.
type Topic struct {
	Name     string        `json:"name"`
	ID       TopicID       `json:"id"`
	Created  time.Time     `json:"created"`
	Settings TopicSettings `json:"settings"`
	// Shards has one entry for each partition, by number: the name of the shard that holds it, which
	// is "" on a standalone broker, or Retired.
	Shards []string `json:"shards"`
	// Keyed lists the partitions over which keys are spread. It changes only by an operator's
	// command, which raises KeyVersion.
	Keyed      []int  `json:"keyed"`
	KeyVersion uint32 `json:"key_version"`
	// Single means that the topic has one partition in the whole cluster, as a NATS stream must.
	Single bool `json:"single,omitempty"`
	// Labels are kept for other protocols, such as the subjects of a NATS stream.
	Labels map[string]string `json:"labels,omitempty"`
}

// Retired stands in Topic.Shards for a partition whose shard is gone. Its number is never used again.
const Retired = "(retired)"

// PartitionFor places a key.
func (t *Topic) PartitionFor(key []byte) int {
	if len(t.Keyed) == 1 {
		return t.Keyed[0]
	}
	return t.Keyed[KeySlot(key, len(t.Keyed))]
}

// Route is the ROW of TOPIC ROUTE.
type Route struct {
	Topic
	// Brokers says who serves each shard. It is empty on a standalone broker, which serves all.
	Brokers map[string]ShardRoute `json:"brokers,omitempty"`
}

// ShardRoute holds the advertised addresses of a shard's brokers.
type ShardRoute struct {
	Master   string   `json:"master"` // "" while there is none
	Replicas []string `json:"replicas,omitempty"`
	Draining bool     `json:"draining,omitempty"` // being retired, so it takes no keyless messages
}
