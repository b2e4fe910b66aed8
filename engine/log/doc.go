// Package log stores runs of batches durably. A Store is a data folder, and a Log is one sequence of
// offsets in it: a partition's messages, or the broker's own state.
//
// A batch passes four watermarks. It is appended (in memory, with its offset), written (to its
// segment), synced (by that file or through the shared journal) and committed (synced here and,
// in a cluster, on the in-sync replicas). Readers see only what is committed.
//
//	append.go      a Tenure appends, and waits for a watermark
//	flush.go       one flusher writes and syncs whatever is pending, round after round
//	replies.go     answers a round's waiters
//	regroup.go     on a slow disk, lets those come back before the next round
//	held.go        keeps small writes to many logs in memory, until they are worth a write
//	checkpoint.go  syncs what only the journal held, so that the journal can be reused
//	recovery.go    brings the logs back from the checkpoint, the journal and their tails
//	read.go        hands out mapped bytes, through index.go and walk.go
//	retention.go   moves a log's first offset, and removes the segments below it
//	replica.go     rewinds and repairs a log from another broker's copy
//	check.go       verifies a folder without opening it
//	backup.go      copies an open one
//
// Locks are taken in the order Store.checkpointMu, Store.flushMu, Log.syncMu, Store.mu, Log.mu. The
// last two are never held across I/O.
//
// It imports protocol and engine/disk.
package log
