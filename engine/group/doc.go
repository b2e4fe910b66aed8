// Package group is the state machine of a consumer group: members, assignment, cursors, leases,
// retries and dead letters. It has no I/O, lock or clock, and of imago it imports only protocol.
//
// A Group is one group on one broker. Its caller, the engine, makes one call at a time. Every
// argument named now is a reading of one monotonic clock.
//
// # Life of a group
//
// New makes a group, and Apply rebuilds a topic's groups from their records. Either way call
// Configure next, and again whenever anything in Topic changes. The records of a topic's groups
// share one log, which must die with the topic: that is how cursors follow the topic's id.
//
// # After every call
//
//   - If Dirty, arrange to call Changes. It returns one record, however many acks came before it.
//     Append the record as one message, in the order taken. Answer an ACK, NAK, seek or redrive, or
//     the request that made the group, only once a record taken after it is stored. If an append
//     fails, drop the Group and rebuild it from the log.
//   - If Stirred, wake the group's waiting pulls. When a partition gets messages, call Arrived.
//   - Call Tick at NextTick, which may have come closer.
//
// Snapshot is Changes with the whole state. Once a snapshot of every group is stored, the log before
// the earliest of them may go.
//
// # A pull
//
// Keep one Member for each connection and group. Join if there is no Member yet or it is Gone.
// Leave serves both LEAVE and a closed connection.
//
//	BeginPull                      a SUB is one pull that lasts as long as the subscription
//	loop:
//	    offer, reason := Offer     with no spans: reply with the reason, or wait to be woken
//	    unlock, read, lock         see Found
//	    grants := Deliver          exactly once for each offer with spans, even if the read failed
//	    send what was granted      it may be nothing, though the next offer has more
//	EndPull
//
// Offer is what notices expiry, so report TakeExpired with each reply, and each round of a SUB.
//
// Anything may happen between Offer and Deliver. Send only what Deliver grants, and send one
// member's grants in the order in which they were made.
//
// # Dead letters
//
// A message that fails its last attempt becomes a Move. Changes returns a mark with its record.
// Once the record is stored, copy each of Moves(mark) to the dead-letter topic, in order, and call
// Moved when the copy is stored. Give each copy a batch of its own with Move.Origin, and always
// send one partition's moves to the same log, which then drops a repeat. After a rebuild call
// Changes for the mark, even though there is no record, and repeat the moves that are pending.
//
// # Redrive
//
// Nothing is copied back. Partition p of the dead-letter topic is one more source for this group
// alone, numbered Redriven+p, and Redrive opens it up to its present end. Its messages are shown and
// acknowledged under that number, with their offsets in the dead-letter topic. Do not apply the
// group's filter to them. In broadcast mode store Move.Member with the copy, and pass over the dead
// letters of other members.
package group
