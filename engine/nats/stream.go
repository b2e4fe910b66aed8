package nats

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// The labels in which a topic keeps what NATS has and imago's own settings lack.
const (
	streamLabel = "nats.stream" // a streamConfig
	purgedLabel = "nats.purged" // the offset below which every broker must drop the messages
)

// A stream's name has no dots, and a topic's has no tildes.

func streamName(topic string) string { return strings.ReplaceAll(topic, ".", "~") }

func topicName(stream string) string { return strings.ReplaceAll(stream, "~", ".") }

// stream is one definition of a topic, as NATS sees it. It never changes.
type stream struct {
	name       string
	ownSubject []byte
	topic      *engine.Topic
	definition *protocol.Topic
	partition  *engine.Partition
	config     streamConfig
	declared   bool // through the JetStream API
}

// newStream returns nil for a topic whose partition 0 went with its shard.
func newStream(t *engine.Topic) *stream {
	st := &stream{name: streamName(t.Name), ownSubject: []byte(t.Name), topic: t, definition: t.Definition()}
	var err error
	if st.partition, err = t.Partition(0); err != nil {
		return nil
	}
	st.config, st.declared = configOf(st.definition)
	return st
}

func purgedOf(definition *protocol.Topic) uint64 {
	offset, _ := strconv.ParseUint(definition.Labels[purgedLabel], 10, 64) // 0 if there is none
	return offset
}

// configOf prefers the topic's settings to its label, as TOPIC UPDATE may have changed them.
func configOf(definition *protocol.Topic) (c streamConfig, declared bool) {
	declared = json.Unmarshal([]byte(definition.Labels[streamLabel]), &c) == nil
	settings := definition.Settings
	c.Name, c.MaxAge = streamName(definition.Name), time.Duration(settings.Retention.Age)
	if c.Discard != discardNew {
		c.MaxBytes = settings.Retention.Bytes
	}
	c.fillDefaults()
	c.Duplicates = time.Duration(settings.DedupeWindow)
	return c, declared
}

func setLabel(definition *protocol.Topic, name string, value []byte) {
	if definition.Labels == nil {
		definition.Labels = map[string]string{}
	}
	definition.Labels[name] = string(value)
}

func (st *stream) refusesWhenFull() bool {
	return st.config.MaxBytes > 0 && st.config.Discard == discardNew
}

// size is about how many bytes a stream of this broker's shard holds.
func (st *stream) size() int64 { return st.partition.Backlog(st.partition.Log.Bounds().First) }

// place keeps a key or an id where imago's own clients put it, in a topic that is theirs.
func (st *stream) place(m *protocol.Message) (*engine.Partition, error) {
	if key := m.Placement(); !st.declared && len(key) > 0 {
		return st.topic.PartitionFor(key)
	}
	return st.partition, nil
}

// each visits the committed messages in a range of offsets. Errors are those of log.Log.Read.
func (st *stream) each(from, until uint64, visit func(offset uint64, unixMilli int64, m *protocol.Message)) error {
	var scratch []byte
	var m protocol.Message
	return st.partition.Log.Each(from, until, func(b protocol.Batch) error {
		records, err := b.Records(&scratch)
		for offset := b.Offset(); offset < until && records.Next(&m); offset++ {
			if offset >= from {
				visit(offset, b.Time(), &m)
			}
		}
		return err
	})
}
