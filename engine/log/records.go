package log

import (
	"errors"

	"github.com/imagomq/imago/protocol"
)

// tail is the end of a log's bytes. It is encoded as four u64s, in this order.
type tail struct {
	base     uint64 // of the last segment
	size     int64  // of that segment
	next     uint64
	lastTime int64
}

const tailSize = 32

func (t tail) append(dst []byte) []byte {
	dst = le.AppendUint64(le.AppendUint64(dst, t.base), uint64(t.size))
	return le.AppendUint64(le.AppendUint64(dst, t.next), uint64(t.lastTime))
}

func decodeTail(data []byte) tail {
	return tail{le.Uint64(data), int64(le.Uint64(data[8:])), le.Uint64(data[16:]), int64(le.Uint64(data[24:]))}
}

func (t tail) possible() bool { return t.size >= 0 && t.base <= t.next }

// writtenTail is the end of what is written. The caller holds flushMu and l.mu.
func (l *Log) writtenTail() tail {
	t := tail{base: l.written, next: l.written, lastTime: l.flush.lastTime}
	if seg := l.active(); seg != nil {
		t.base, t.size = seg.base, seg.size.Load()
	}
	return t
}

// The body of a journal frame is a run of records:
//
//	ID    the log
//	tail  where the log ends with this record
//	u32   size of the data
//	      data: the bytes just before that end; none if the log synced its own file
//
// A record that is on disk vouches that the log is durable up to its tail.
const recordHeaderSize = IDSize + tailSize + 4

func (s *Store) journalRecord(id ID, end tail, data []byte) {
	var header [recordHeaderSize]byte
	s.flusher.journal.Add(le.AppendUint32(end.append(id.Append(header[:0])), uint32(len(data))))
	s.flusher.journal.Add(data)
}

var errMalformed = errors.New("its checksum is right and its contents are not; it may be from a newer imago")

func eachRecord(body []byte, apply func(id ID, end tail, data []byte) error) error {
	for len(body) > 0 {
		id, ok := DecodeID(body)
		if !ok || len(body) < recordHeaderSize {
			return errMalformed
		}
		end, size := decodeTail(body[IDSize:]), int64(le.Uint32(body[IDSize+tailSize:]))
		if body = body[recordHeaderSize:]; size > int64(len(body)) || size > end.size || !end.possible() {
			return errMalformed
		}
		if err := apply(id, end, body[:size]); err != nil {
			return err
		}
		body = body[size:]
	}
	return nil
}

// checkpoint says where every log stood when a generation of the journal began. All before that is
// synced in the logs' own files. Its file is sealed (disk.Seal), and holds:
//
//	u64  generation
//	u8   1 if a Rewind is under way, so that whatever follows a log's tail is to be cut off
//	u32  count of topics whose logs are being removed, and for each: u64 id
//	for each log that was ever written:
//	  ID, tail
//	  u64  first offset
//	  u64  committed offset
//	  u32  count of epochs, and for each: u32 epoch, u64 first offset
type checkpoint struct {
	generation uint64
	rewinding  bool
	dropped    []protocol.TopicID
	logs       []logState
	lost       error // why the file could not be used
}

type logState struct {
	id               ID
	end              tail
	first, committed uint64
	epochs           []EpochStart
}

const (
	logStateSize   = IDSize + tailSize + 20
	epochStartSize = 12
)

func (c *checkpoint) encode() []byte {
	data := append(le.AppendUint64(nil, c.generation), 0)
	if c.rewinding {
		data[8] = 1
	}
	data = le.AppendUint32(data, uint32(len(c.dropped)))
	for _, topic := range c.dropped {
		data = le.AppendUint64(data, uint64(topic))
	}
	for _, state := range c.logs {
		data = state.end.append(state.id.Append(data))
		data = le.AppendUint64(le.AppendUint64(data, state.first), state.committed)
		data = le.AppendUint32(data, uint32(len(state.epochs)))
		for _, start := range state.epochs {
			data = le.AppendUint64(le.AppendUint32(data, start.Epoch), start.Offset)
		}
	}
	return data
}

func decodeCheckpoint(data []byte) (*checkpoint, error) {
	const headerSize = 13
	if len(data) < headerSize || data[8] > 1 || int(le.Uint32(data[9:])) > (len(data)-headerSize)/8 {
		return nil, errMalformed
	}
	c, dropped := &checkpoint{generation: le.Uint64(data), rewinding: data[8] == 1}, le.Uint32(data[9:])
	for data = data[headerSize:]; dropped > 0; dropped, data = dropped-1, data[8:] {
		c.dropped = append(c.dropped, protocol.TopicID(le.Uint64(data)))
	}
	for len(data) > 0 {
		id, ok := DecodeID(data)
		if !ok || len(data) < logStateSize {
			return nil, errMalformed
		}
		rest := data[IDSize+tailSize:]
		state := logState{id: id, end: decodeTail(data[IDSize:]), first: le.Uint64(rest), committed: le.Uint64(rest[8:])}
		epochs := int(le.Uint32(rest[16:]))
		if data = data[logStateSize:]; epochs > len(data)/epochStartSize || !state.end.possible() {
			return nil, errMalformed
		}
		for range epochs {
			state.epochs = append(state.epochs, EpochStart{le.Uint32(data), le.Uint64(data[4:])})
			data = data[epochStartSize:]
		}
		c.logs = append(c.logs, state)
	}
	return c, nil
}
