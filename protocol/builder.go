package protocol

// Builder makes a batch. The zero value is ready, and one that is Reset allocates no more.
type Builder struct {
	buf, packed []byte
	count       int
	flags       Flags
	warm        int // how much of buf has been brought into the cache
}

// warmAhead is how much of its buffer a builder touches at a time. The cache misses of a few kilobytes
// overlap, where those of each message would be waited for, by the next unlock, one at a time.
const warmAhead = 2 << 10

// Add copies a message into the batch. The caller has checked it, and does not mix delayed messages
// with others.
func (b *Builder) Add(m *Message) {
	if b.count == 0 {
		b.buf = append(b.buf[:0], make([]byte, HeaderSize)...)
	}
	if end := len(b.buf) + m.Size(); end > b.warm && end <= cap(b.buf) && m.Size() < warmAhead {
		b.warm = min(end+warmAhead, cap(b.buf))
		clear(b.buf[len(b.buf):b.warm])
	}
	flags := m.flags()
	b.buf = m.appendRecord(b.buf, flags != 0)
	b.flags |= flags
	b.count++
}

// Count is the number of messages added.
func (b *Builder) Count() int { return b.count }

// Size is the size of the batch so far, uncompressed.
func (b *Builder) Size() int { return len(b.buf) }

// Fits reports whether m can be added without taking the batch past size bytes or MaxBatchCount.
// Any message fits an empty batch.
func (b *Builder) Fits(m *Message, size int) bool {
	return b.count == 0 || b.count < MaxBatchCount && len(b.buf)+m.Size() <= size
}

// Finish returns the batch, which has at least one message and is valid until Reset. It is left
// uncompressed if the codec would not make it smaller.
func (b *Builder) Finish(codec Codec) Batch {
	batch, records := Batch(b.buf), b.buf[HeaderSize:]
	le.PutUint16(batch[atFlags:], uint16(b.flags))
	if codec != Uncompressed {
		b.packed = codec.compress(append(b.packed[:0], b.buf[:HeaderSize]...), records)
		if len(b.packed) < len(b.buf) {
			batch = b.packed
		} else {
			codec = Uncompressed
		}
	}
	batch.describeBody(b.count, codec, len(records))
	return batch
}

// Reset empties the builder.
func (b *Builder) Reset() {
	*b = Builder{buf: Reuse(b.buf), packed: Reuse(b.packed)}
}
