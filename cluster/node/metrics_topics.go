package node

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/imagomq/imago/engine"
)

// So many topics, and so many groups, have series of their own. The rest are summed under a label
// that is nobody's name.
const (
	maxLabelled = 500
	otherLabel  = "(other)"
)

// topicSum is what one set of series says.
type topicSum struct {
	engine.Traffic
	messages, delayed uint64
	bytes             int64
}

// topics labels the oldest, so that a new topic never displaces a series.
func (s scrape) topics(topics []*engine.Topic) {
	slices.SortStableFunc(topics, func(a, b *engine.Topic) int { return a.Definition().Created.Compare(b.Definition().Created) })
	labelled := min(len(topics), maxLabelled)
	for i, t := range topics[:labelled] {
		s.topic(t.Name, topics[i:i+1])
	}
	if rest := topics[labelled:]; len(rest) > 0 {
		s.topic(otherLabel, rest)
	}
}

func (s scrape) topic(name string, topics []*engine.Topic) {
	var sum topicSum
	for _, t := range topics {
		traffic, report := t.Traffic(), t.Report()
		sum.MessagesIn += traffic.MessagesIn
		sum.BytesIn += traffic.BytesIn
		sum.MessagesOut += traffic.MessagesOut
		sum.BytesOut += traffic.BytesOut
		sum.messages += report.Messages
		sum.delayed += report.Delayed
		sum.bytes += report.Bytes
	}
	labels := prometheus.Labels{"topic": name}
	s.counter("topic_messages_in", "Messages published to the topic.", labels, sum.MessagesIn)
	s.counter("topic_bytes_in", "Bytes published to the topic.", labels, sum.BytesIn)
	s.counter("topic_messages_out", "Messages sent to the topic's readers.", labels, sum.MessagesOut)
	s.counter("topic_bytes_out", "Bytes sent to the topic's readers.", labels, sum.BytesOut)
	s.gauge("topic_messages", "Messages that this broker holds of the topic.", labels, float64(sum.messages))
	s.gauge("topic_size_bytes", "The size of the topic's segments on this broker.", labels, float64(sum.bytes))
	s.gauge("topic_delayed_messages", "Messages that are not yet due.", labels, float64(sum.delayed))
}
