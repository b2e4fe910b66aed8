package cluster

import (
	"encoding/binary"
	"errors"

	"github.com/imagomq/imago/engine/log"
)

// A replica and its master talk on one connection, in REPLICA requests one way and STREAM frames the
// other. The payload of either is a run of entries, and an empty one is a heartbeat.
//
//	u8   kind
//	ID   the log
//	u64  a
//	u64  b
//	u32  size of the data
//	     data
type entry struct {
	kind kind
	log  log.ID
	a, b uint64
	data []byte
}

type kind uint8

const (
	// From the replica: its holds, then hello, then acks.
	holds kind = iota // a: first offset, b: next offset, data: u32 epoch and u64 offset for each epoch
	hello             // a: the epoch that it follows
	ack               // a: synced offset

	// From the master: the resumes, then resumed, then the rest in any order.
	resume   // a: where the replica's log must end
	restart  // a: where the replica's log, emptied, goes on
	resumed  //
	batches  // data: stored batches
	gap      // a: the offset after damage that nobody can repair, b: its epoch
	marks    // a: first offset, b: committed offset
	caughtUp // all that the master held at the hello has been sent
)

const entryHeaderSize = 1 + log.IDSize + 8 + 8 + 4

var le = binary.LittleEndian

// appendHeader leaves the data to the caller, which may send it without copying.
func (e entry) appendHeader(dst []byte) []byte {
	dst = le.AppendUint64(le.AppendUint64(e.log.Append(append(dst, byte(e.kind))), e.a), e.b)
	return le.AppendUint32(dst, uint32(len(e.data)))
}

func (e entry) append(dst []byte) []byte { return append(e.appendHeader(dst), e.data...) }

var errBadStream = errors.New("the replication stream is malformed")

func eachEntry(payload []byte, apply func(entry) error) error {
	for len(payload) > 0 {
		id, ok := log.DecodeID(payload[1:])
		if !ok || len(payload) < entryHeaderSize {
			return errBadStream
		}
		fields := payload[1+log.IDSize:]
		end := entryHeaderSize + int(le.Uint32(fields[16:]))
		if end > len(payload) {
			return errBadStream
		}
		if err := apply(entry{kind(payload[0]), id, le.Uint64(fields), le.Uint64(fields[8:]), payload[entryHeaderSize:end:end]}); err != nil {
			return err
		}
		payload = payload[end:]
	}
	return nil
}
