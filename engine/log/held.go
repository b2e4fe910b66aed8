package log

import "github.com/imagomq/imago/engine/disk"

// held is the end of a log's last segment, while only memory and the journal have it.
//
// A round that touches many logs has little for each, and a write costs nearly the same for little as
// for much. So such a round leaves its bytes here, where readers find them, until there are enough for a
// write or a checkpoint comes.
type held struct {
	bytes Run
	first uint64 // offset
	lent  bool   // another goroutine may be reading the bytes, so their memory is not used again
}

// cost is the memory taken, or the most disk space that writing the bytes will take if that is more.
func (h held) cost() int64 {
	if cap(h.bytes) == 0 {
		return 0
	}
	return int64(max(cap(h.bytes), len(h.bytes)+disk.BlockSize))
}

// mayHold reports whether the round's bytes may stay in memory. They will have been acknowledged by the
// time that they are written, so the space for them is set aside first.
func (s *Store) mayHold(size int) bool {
	logs := len(s.flusher.round)
	total := s.held.Load() + int64(size+logs*disk.BlockSize)
	return logs >= s.options.WideRound && !s.policy.Load().Batch && total <= s.options.MaxHeld && s.space.Cover(total)
}

// worthAWrite is the most that a log goes on holding.
func (s *Store) worthAWrite() int { return s.options.DirectSize / 2 }

// hold appends to what is held. The caller holds flushMu and l.mu.
func (l *Log) hold(run Run) {
	h := l.held
	if len(h.bytes) == 0 {
		h.first = l.written
	}
	if size := len(h.bytes) + len(run); size > cap(h.bytes) {
		room := min(2*size, l.store.worthAWrite()+2*len(run))
		h.bytes, h.lent = append(make(Run, 0, room), h.bytes...), false
	}
	h.bytes = append(h.bytes, run...)
	l.setHeld(h)
}

func (l *Log) setHeld(h held) {
	l.store.held.Add(h.cost() - l.held.cost())
	l.held = h
}

// filed is how much of a segment is in its file. The caller holds l.mu.
func (l *Log) filed(seg *segment) int64 {
	if seg == l.active() {
		return seg.size.Load() - int64(len(l.held.bytes))
	}
	return seg.size.Load()
}

// writeHeld moves what is held to the segment's file, and keeps its memory if more is to come. The caller
// holds flushMu or, unless more is to come, checkpointMu. If two run at once, they write the same bytes.
func (l *Log) writeHeld(more bool) error {
	l.mu.Lock()
	seg, bytes, next := l.active(), l.held.bytes, l.written
	if len(bytes) == 0 {
		l.setHeld(held{})
		l.mu.Unlock()
		return nil
	}
	at := l.filed(seg)
	l.held.lent = l.held.lent || !more
	l.mu.Unlock()
	if err := l.writeAt(seg, bytes, at); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if moved := at + int64(len(bytes)) - l.filed(seg); moved > 0 {
		var memory Run
		if more && !l.held.lent {
			memory = l.held.bytes[:0]
		}
		l.setHeld(held{bytes: append(memory, l.held.bytes[moved:]...), first: next})
	}
	return nil
}

// settle syncs all that was appended, and leaves all of it in the segments' files. The caller holds flushMu.
func (s *Store) settle() error {
	if err := s.flush(true); err != nil {
		return err
	}
	for _, l := range s.Logs() {
		if err := l.writeHeld(false); err != nil {
			return s.fail(err)
		}
	}
	return nil
}
