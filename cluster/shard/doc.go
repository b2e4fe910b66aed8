// Package shard holds the rules by which the brokers of one shard replicate and elect. It is a state
// machine with no I/O, lock or clock, and imports nothing of imago but protocol.
//
// # Why nothing is lost
//
// Every member of the node's in-sync set has synced every committed message. A master commits only
// what all who are, or may by now be, in that set have synced in its epoch; only a member can be
// elected; and no epoch is led twice, so an epoch and an offset name one message for good.
//
// # Driving a Machine
//
// A broker has one [Machine], and guards it and its [Stream]s with one lock. It reports
//
//	Observe, SetLive  the shard's node and the registered brokers, at start and at each change
//	Tick              a monotonic clock, about ten times in each Config.Lag
//	SetDamaged        whether synced data has holes that are not yet repaired
//	Recovered         that a log was reopened after a failed write or sync
//	Unreachable       that the master is out of reach; Reached, that it accepted a stream
//	Handover          a planned change of master; then Drained, and then Flushed
//
// After any event, or run of events, it starts the write that [Machine.Proposal] gives, if any, and
// brings itself in line with [Machine.Plan]. When the plan's Role or Epoch changes, it first ends the
// old role wholly: it closes the streams, lets no append or truncation of that role happen later,
// and fails the publishes that wait, as "may have been stored". Operators' commands are methods of
// [Node]; any broker may write their result to the registry.
//
// # The master
//
// On taking the role it calls [Machine.Begin] with every log. From then on it stamps batches with the
// plan's epoch, reports them with [Machine.Wrote] before it sends them (synced or not), reports its
// own syncs there too, and raises each log's committed watermark as [Machine.Commits] says. It never
// truncates. Commits stall for as long as a replica that the set cannot spare is away, so the broker
// bounds how long a publish waits.
//
// A replica's hello gives its Member, its epoch, and each log's [History] and synced offset. For each
// log the master computes [Reconcile]. It passes the lesser of that offset and the synced one to
// [Machine.Open]; then it sends, in this order, the Resumes, and batches from there on, mixed with
// committed watermarks: all of them once, and later those that move. A log that one side lacks has
// the zero History. If retention overtakes a stream, the master sends a Resume that restarts the log.
//
// # A replica
//
// It dials the plan's Master, again whenever the stream ends, and appends nothing between its hello
// and the Resumes, which it applies durably before any batch. It acknowledges each offset that it has
// synced, including those that were unsynced at the hello, and sends a heartbeat at each tick. It
// drops a stream on which the master has been silent for Config.Lag.
//
// # What may be read
//
// Every broker, whatever its role, serves a log only below its committed watermark. On a replica that
// is the lesser of its own synced offset and the watermark from its present stream, worked out anew
// when either moves. A watermark never falls, and survives changes of role. After a restart it is the
// log's first offset, or any value that it once had, and never the end of the log: a tail that is
// synced here may be missing on the next master. Retention removes only what is below it.
//
// So a new master's watermarks may trail what its predecessor acknowledged, and those of one that has
// been replaced and does not know it trail its successor's. Whatever needs the true end (groups, FIND,
// "last", calling an offset out of range) waits until the time is before Plan.CurrentUntil. The reply to
// a duplicate waits until its original is below the watermark.
//
// # Storage ids
//
// A folder that may lack something that it once synced at the end of a log (wiped, restored, or with
// a log or last segment missing) must take a new storage id. It is then a stranger to the in-sync set
// until it has caught up. Holes inside a log keep the id and are reported with SetDamaged.
package shard
