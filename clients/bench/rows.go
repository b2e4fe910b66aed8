package main

import (
	"fmt"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/imagomq/imago/clients/internal/load"
)

const usualSize = 128

var (
	keyed = load.Shape{Keys: load.Unique}

	bulk        = publishing("bulk", traffic{})
	bulkKiB     = publishing("bulk of 1 KiB", traffic{Shape: load.Shape{Size: 1 << 10}})
	bulkSpread  = publishing("bulk over 256 partitions", traffic{Shape: keyed, partitions: 256})
	bulkIDs     = publishing("bulk with ids", traffic{Shape: load.Shape{Keys: load.Unique, IDs: true}})
	goroutines  = publishing("64 goroutines", traffic{waiters: 64})
	crowd       = publishing("64 connections", traffic{clients: 64, waiters: 1})
	crowdSpread = publishing("64 connections over 256 partitions", traffic{Shape: keyed, partitions: 256, clients: 64, waiters: 1})
	single      = publishing("one in flight", traffic{waiters: 1})

	syncedStream = syncedStreams("a synced file", 1)
	syncedCopies = syncedStreams("three synced files", replicas)

	ordered         = consuming("an ordered group", false)
	shared          = consuming("a shared group", true)
	delivery        = delivering("delivery", 0)
	delayed         = delivering("delayed delivery", 250*time.Millisecond)
	killed          = stalling("a killed master", syscall.SIGKILL)
	silent          = stalling("a silent master", syscall.SIGSTOP)
	idle, idleCrowd = idling(0), idling(10_000)

	linesByClient  = carryingLines("lines by the Go client", million, throughClient)
	linesByCommand = carryingLines("lines by the command", million, throughCommand)
)

// comparison lists the rows. Where a target names several references, the best of them counts.
func comparison(stored uint64) []row {
	durable := []figure{bulk.on(redisAlways), bulk.on(jetStreamAlwaysAtomic)}
	jetStreamRead := []figure{bulk.on(jetStream).nth(readBack), bulk.on(jetStreamFast).nth(readBack).as("JetStream, pushed")}
	heap, large, small := growing(stored/4).on(imagoGo), storing(stored).on(imagoGo), storing(stored/10).on(imagoGo).as(humanize.Bytes(stored/10))
	const onePartition = "one partition"
	return []row{
		newRow(1, "bulk publish, Go client", messageRate, bulk.on(imagoGo),
			times(10, durable...), times(20, bulk.on(jetStream), bulk.on(jetStreamFast)), beside(syncedStream.on(disk).nth(streamedMessages))),
		newRow(2, "bulk publish, pipelined text PUB", messageRate, bulk.on(imagoText), times(4, durable...)),
		newRow(3, "64 goroutines, each waiting for its ack", messageRate, goroutines.on(imagoGo),
			times(3, goroutines.on(redisAlways), goroutines.on(redisAlwaysPausing), goroutines.on(jetStreamAlways)), beside(goroutines.on(bare))),
		newRow(4, "64 connections, one message in flight each", messageRate, crowd.on(imagoGo),
			times(1.1, crowd.on(redisAlways)), times(10, crowd.on(jetStreamAlways))),
		newRow(5, "one publisher, one message in flight", messageRate, single.on(imagoGo),
			times(1.1, single.on(redisAlways)), times(1.8, single.on(jetStreamAlways)), beside(single.on(bare))),
		newRow(6, "bulk publish, 1 KiB", byteRate, bulkKiB.on(imagoGo).nth(publishedBytes), times(0.7, syncedStream.on(disk))),
		newRow(7, "256 partitions by key: Go client", messageRate, bulkSpread.on(imagoGo), times(0.5, bulk.on(imagoGo).as(onePartition))),
		newRow(7, "256 partitions by key: text PUB", messageRate, bulkSpread.on(imagoText), times(0.5, bulk.on(imagoText).as(onePartition))),
		newRow(7, "256 partitions by key: 64 connections", messageRate, crowdSpread.on(imagoGo), times(0.5, crowd.on(imagoGo).as(onePartition))),
		newRow(8, "reading a backlog", messageRate, bulk.on(imagoGo).nth(readBack),
			times(5, append(jetStreamRead, bulk.on(redisAlways).nth(readBack).as("Redis"))...), times(30, jetStreamRead...),
			beside(bulk.on(bareBulk).nth(readBack))),
		newRow(9, "consuming with acks, ordered", messageRate, ordered.on(imagoGo), times(20, ordered.on(jetStream).as("JetStream, ack all"))),
		newRow(9, "consuming with acks, shared", messageRate, shared.on(imagoGo), times(5, shared.on(jetStream).as("JetStream, ack each"))),
		newRow(10, "publish to delivery at 2,000/s, p99", duration, delivery.on(imagoGo),
			times(0.5, delivery.on(jetStreamAlways)), beside(delivery.on(bare))),
		newRow(11, "bulk publish, three replicas", messageRate, bulk.on(imagoR3),
			times(10, bulk.on(jetStreamR3), bulk.on(jetStreamR3Fast)), beside(syncedCopies.on(disk).nth(streamedMessages).as("the disk, three files"))),
		newRow(12, "publishes stalled by a killed master", duration, killed.on(imagoR3), within(1), times(0.2, killed.on(jetStreamR3))),
		newRow(12, "by a silent one, with a 4 s session", duration, silent.on(imagoR3), within(4+1)),
		newRow(13, "bulk publish, with a key and an id", messageRate, bulkIDs.on(imagoGo),
			times(5, bulkIDs.on(jetStream), bulkIDs.on(jetStreamFast))),
		newRow(14, "imago pub, a million lines", messageRate, linesByCommand.on(imagoGo).nth(linesIn),
			times(0.5, linesByClient.on(imagoGo).nth(linesIn).as("the Go client"))),
		newRow(14, "imago sub, a million lines", messageRate, linesByCommand.on(imagoGo).nth(linesOut),
			times(0.5, linesByClient.on(imagoGo).nth(linesOut).as("the Go client"))),
		newRow(15, "stock nats.go, asynchronous publish", messageRate, bulk.on(imagoNATS), times(3, bulk.on(jetStream))),
		newRow(15, "stock nats.go, fetch", messageRate, bulk.on(imagoNATS).nth(readBack), times(3, bulk.on(jetStream).nth(readBack))),
		newRow(16, "resident memory, idle", memory, idle.on(imagoGo), within(20e6), beside(idle.on(jetStream))),
		newRow(16, "with 10,000 idle connections", memory, idleCrowd.on(imagoGo), within(100e6)),
		newRow(16, "with 1,000 groups on a topic", memory, manyGroups.on(imagoGo)),
		newRow(16, fmt.Sprintf("heap with a backlog of %s", humanize.Bytes(stored/4)), memory, heap.nth(heapOfLarge),
			times(1.25, heap.nth(heapOfSmall).as("a tenth of it"))),
		newRow(17, fmt.Sprintf("restart after a kill, %s stored", humanize.Bytes(stored)), duration, large.nth(restart), times(2, small.nth(restart))),
		newRow(17, "one key look-up, from the disk", duration, large.nth(coldLookUp), times(2, small.nth(coldLookUp))),
		newRow(17, "one key look-up, from the page cache", duration, large.nth(warmLookUp), times(2, small.nth(warmLookUp))),
		newRow(17, "the first look-up after the restart", duration, large.nth(firstLookUp), times(2, small.nth(firstLookUp))),
		newRow(18, "bulk publish over TLS", messageRate, bulk.on(imagoTLS), times(0.5, bulk.on(imagoGo).as("plain TCP"))),
		newRow(19, "scanning for a tag that 1% have", messageRate, filtering.on(imagoGo).nth(filtered),
			times(1, filtering.on(imagoGo).nth(unfiltered).as("no filter"))),
		newRow(20, "lateness of delayed messages, p99", duration, delayed.on(imagoGo), within(0.010)),
	}
}
