package registry

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/imagomq/imago/protocol"
)

// MaxRecord is the size in bytes of the largest encoded record. ZooKeeper drops the connection of a
// client whose request passes 1 MiB.
const MaxRecord = 1_000_000

const format = 1

// errFormat marks a record that this version of imago cannot read.
var errFormat = errors.New("unreadable record in ZooKeeper")

// The folders and fixed nodes under the root.
const (
	clusterPath   = "/cluster"
	brokersPath   = "/brokers"
	addressesPath = "/addresses"
	shardsPath    = "/shards"
	topicsPath    = "/topics"
	idsPath       = "/ids"
	changesPath   = "/changes"
)

type envelope[T any] struct {
	Format int    `json:"format"`
	Write  string `json:"write"`
	Value  T      `json:"value"`
}

// record is a value that is ready to be written.
type record struct {
	data  []byte
	token string
}

func encode[T any](value T) record {
	token := rand.Text()
	data, err := json.Marshal(envelope[T]{format, token, value})
	if err != nil {
		panic(err) // no type that is stored here can fail to encode
	}
	return record{data, token}
}

func decode[T any](path string, data []byte) (envelope[T], error) {
	var e envelope[T]
	// A newer format may not fit T, but its number is read all the same.
	err := json.Unmarshal(data, &e)
	switch {
	case e.Format > format:
		return e, fmt.Errorf("%w: %s has format %d and this imago reads up to %d; upgrade it", errFormat, path, e.Format, format)
	case err != nil || e.Format < 1:
		return e, fmt.Errorf("%w: %s was not written by imago; give cluster.root a path of its own", errFormat, path)
	}
	return e, nil
}

// read returns a record and its node's Stat, which is nil if there is no such node.
func read[T any](s *session, path string) (envelope[T], *zk.Stat, error) {
	data, stat, err := s.Get(s.root + path)
	if errors.Is(err, zk.ErrNoNode) {
		return envelope[T]{}, nil, nil
	} else if err != nil {
		return envelope[T]{}, nil, err
	}
	e, err := decode[T](s.root+path, data)
	return e, stat, err
}

// storedTopic names each shard once, so that the most partitions under the longest names fit a node.
type storedTopic struct {
	protocol.Topic
	Placement []int `json:"placement"` // for each partition, an index into Shards
}

func packTopic(topic protocol.Topic) storedTopic {
	stored := storedTopic{topic, make([]int, len(topic.Shards))}
	stored.Shards = nil
	indexes := map[string]int{}
	for partition, name := range topic.Shards {
		if _, ok := indexes[name]; !ok {
			indexes[name] = len(stored.Shards)
			stored.Shards = append(stored.Shards, name)
		}
		stored.Placement[partition] = indexes[name]
	}
	return stored
}

func (s storedTopic) unpack() (protocol.Topic, error) {
	topic := s.Topic
	topic.Shards = make([]string, len(s.Placement))
	for partition, i := range s.Placement {
		if i < 0 || i >= len(s.Shards) {
			return topic, fmt.Errorf("%w: partition %d of topic %s has no shard", errFormat, partition, protocol.Excerpt(s.Name))
		}
		topic.Shards[partition] = s.Shards[i]
	}
	return topic, nil
}

func idPath(id protocol.TopicID) string { return idsPath + "/" + id.String() }
func changePath(n int32) string         { return fmt.Sprintf("%s/%010d", changesPath, n) }
