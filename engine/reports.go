package engine

import (
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

// counters are kept for the broker and for each topic. They move once a batch.
type counters struct {
	messagesIn, bytesIn, messagesOut, bytesOut atomic.Uint64

	// These are the broker's alone.
	duplicates, cutShort atomic.Uint64
	connections          atomic.Int64
}

func (t *Topic) countIn(messages, bytes int) {
	for _, c := range []*counters{&t.counters, &t.broker.counters} {
		c.messagesIn.Add(uint64(messages))
		c.bytesIn.Add(uint64(bytes))
	}
}

func (t *Topic) countOut(messages, bytes int) {
	for _, c := range []*counters{&t.counters, &t.broker.counters} {
		c.messagesOut.Add(uint64(messages))
		c.bytesOut.Add(uint64(bytes))
	}
}

// Traffic is what a topic has taken in and sent out since the broker started.
type Traffic struct{ MessagesIn, BytesIn, MessagesOut, BytesOut uint64 }

// Traffic returns the topic's counts.
func (t *Topic) Traffic() Traffic {
	c := &t.counters
	return Traffic{c.messagesIn.Load(), c.bytesIn.Load(), c.messagesOut.Load(), c.bytesOut.Load()}
}

// Describe is Report without what any broker holds.
func (t *Topic) Describe() protocol.TopicReport {
	definition := t.Definition()
	return protocol.TopicReport{
		Name: t.Name, ID: t.ID, Settings: definition.Settings,
		PartitionCount: len(definition.Shards), KeyedCount: len(definition.Keyed),
	}
}

// Report describes the topic, and those of its partitions that are on this broker.
func (t *Topic) Report() protocol.TopicReport {
	report := t.Describe()
	term, _ := t.broker.Term()
	for _, p := range t.Local() {
		part := p.Report()
		report.Messages += part.Next - part.First
		report.Bytes += part.Bytes
		if term != nil {
			report.Delayed += term.delays.pending(p)
		}
		report.Partitions = append(report.Partitions, part)
	}
	return report
}

// Report describes a local partition.
func (p *Partition) Report() protocol.PartitionReport {
	bounds := p.Log.Bounds()
	report := protocol.PartitionReport{Partition: p.Number, Shard: p.Shard, First: bounds.First, Next: bounds.Committed}
	if bounds.LastTime != 0 {
		report.LastTime = time.UnixMilli(bounds.LastTime).UTC()
	}
	for _, span := range p.Log.Segments() {
		report.Bytes += span.Size
		report.Segments++
	}
	return report
}

// Report describes the broker.
func (b *Broker) Report() protocol.BrokerReport {
	c, storage := &b.counters, b.store.Stats()
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	report := protocol.BrokerReport{
		Version:     b.options.Version,
		StorageID:   b.store.StorageID(),
		Uptime:      protocol.Duration(time.Since(b.started).Truncate(time.Second)),
		Connections: int(c.connections.Load()),

		MessagesIn: c.messagesIn.Load(), BytesIn: c.bytesIn.Load(),
		MessagesOut: c.messagesOut.Load(), BytesOut: c.bytesOut.Load(),
		Duplicates: c.duplicates.Load(), DedupeCutShort: c.cutShort.Load(),

		SyncMode: "always", Syncs: storage.Syncs, DiskFree: storage.DiskFree, Storage: "ok", Damaged: storage.Damage,
		HeapBytes: heap[0].Value.Uint64(),
	}
	if storage.Sync.Batch {
		report.SyncMode = "batch"
	}
	if storage.Refusal != nil {
		report.Storage = storage.Refusal.Error()
	}
	for _, t := range b.Topics() {
		report.Topics++
		report.Partitions += len(t.Local())
		for in := range t.intakes {
			report.DedupeCutShort += in.cutShort()
		}
	}
	return report
}
