// Package registry keeps a cluster's shared records in ZooKeeper, and a copy of them in memory. It
// imports protocol and cluster/shard.
//
// # Use
//
// [Open] connects and loads the [View]. A broker then checks its folder with shard.Admit, stores
// [View.ClusterID] in it, and calls [Registry.Register]. One goroutine waits on [View.Changed] and calls
// [View.TakeChanges], which names what to look at again; the first call names everything. The view
// keeps its last contents while ZooKeeper is away, and catches up by itself.
//
// A write waits for a connection and tries again until its context ends, so give it a deadline. When
// it returns success or a conflict, the view already shows the state that caused it, unless the context
// ended first. Errors carry protocol codes; protocol.Unavailable means that the write may have been,
// or may yet be, applied.
//
// A topic that is in a data folder and not in the view may be erased only if [Registry.WasDeleted].
//
// # Layout, under the root
//
//	cluster            the cluster's id
//	brokers/<id>       a Broker; ephemeral
//	addresses/<addr>   the same, so that claiming an address is atomic; ephemeral
//	shards/<name>      a shard.Node
//	topics/<name>      a topic's definition
//	ids/<topic id>     at version 0 while the topic lives; after that, its tombstone
//	ids/<id>/<group>   a group's definition
//	changes            its version counts the writes to shards, topics and groups
//	changes/<n>        the path of the nth of them; the last 1,024 are kept
//
// Each write appends to changes in the same transaction. So a broker holds two watches, on changes and
// on brokers, and a change costs it three reads however many topics there are. It reads everything
// only for a new session, or when it has fallen behind what is kept.
//
// A record is JSON: {"format": 1, "write": "<random>", "value": …}. By the random token a writer whose
// connection broke knows its own write.
package registry
