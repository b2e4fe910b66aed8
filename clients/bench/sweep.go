package main

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/imagomq/imago/clients/internal/load"
)

// sweep lists the rows that leave the usual path, to find where imago's speed falls off.
func sweep() (rows []row) {
	usual := bulk.on(imagoGo).as("the usual bulk")
	add := func(number int, name string, s *system, t traffic) {
		f := publishing(name, t).on(s)
		rows = append(rows, newRow(number, name, messageRate, f),
			newRow(number, "  in bytes", byteRate, f.nth(publishedBytes), beside(usual.nth(publishedBytes))),
			newRow(number, "  read back", byteRate, f.nth(readBackBytes), beside(usual.nth(readBackBytes))))
	}
	for _, size := range []int{16, 4 << 10, 64 << 10, 1 << 20, 8 << 20} {
		add(1, "messages of "+humanize.IBytes(uint64(size)), imagoGo, traffic{Shape: load.Shape{Size: size}})
	}
	add(2, "mixed sizes, 16 B to 1 MiB", imagoGo, traffic{Shape: load.Shape{Size: 16, Doublings: 16}})
	add(3, "compressed with S2", imagoS2, traffic{Shape: load.Shape{Compressible: true}})
	add(3, "compressed with Zstd", imagoZstd, traffic{Shape: load.Shape{Compressible: true}})
	add(4, "32 headers", imagoGo, traffic{Shape: load.Shape{Headers: 32}})
	for _, n := range []int{1, 10, 100, 1000, 10_000} {
		add(5, fmt.Sprint("by key, partitions: ", n), imagoGo, traffic{Shape: keyed, partitions: n})
	}
	for _, n := range []int{1, 10, 100, 1000, 10_000} {
		name := fmt.Sprint("one text PUB in flight, connections: ", n)
		rows = append(rows, newRow(6, name, messageRate, publishing(name, traffic{clients: n, waiters: 1}).on(imagoText)))
	}
	shell := carryingLines("lines by the shell tools", 5000, throughShell).on(imagoGo)
	return append(rows,
		newRow(7, "bulk publish while a backlog is read", messageRate, publishingWhileReading.on(imagoGo), beside(usual)),
		newRow(7, "bulk publish while a cold backlog is read", messageRate, publishingBesideColdRead.on(imagoGo), beside(usual)),
		newRow(7, "  that read", messageRate, publishingBesideColdRead.on(imagoGo).nth(1), beside(usual.nth(readBack))),
		newRow(7, "bulk publish while retention runs", messageRate, publishingUnderRetention.on(imagoGo), beside(usual)),
		newRow(8, "text PUB forwarded by a replica", messageRate, bulk.on(imagoR3Forwarded), beside(bulk.on(imagoR3Text).as("sent to the master"))),
		newRow(9, "imago-pub", messageRate, shell.nth(linesIn)),
		newRow(9, "imago-sub", messageRate, shell.nth(linesOut)),
		newRow(10, "5 ms to sync: bulk publish", messageRate, bulk.on(imagoSlowDisk), beside(usual)),
		newRow(10, "5 ms to sync: 64 connections", messageRate, crowd.on(imagoSlowDisk)),
		newRow(10, "5 ms to sync: one in flight", messageRate, single.on(imagoSlowDisk)),
		newRow(11, "deliveries to 1,000 groups", messageRate, fanningOut.on(imagoGo), beside(ordered.on(imagoGo).as("one group"))))
}
