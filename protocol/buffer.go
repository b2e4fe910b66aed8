package protocol

import pool "github.com/libp2p/go-buffer-pool"

// maxPooled is the size past which rounding up to a power of two would waste too much.
const maxPooled = 16 << 20

// NewBuffer returns size bytes of any content, from memory that the whole process shares.
func NewBuffer(size int) []byte {
	if size > maxPooled {
		return make([]byte, size)
	}
	return pool.Get(size)
}

// FreeBuffer takes back a buffer that nothing points into any more.
func FreeBuffer(buf []byte) {
	if cap(buf) <= maxPooled {
		pool.Put(buf)
	}
}

// Reuse empties a buffer for its next use, or lets it go if it is larger than MaxReused.
func Reuse(buf []byte) []byte {
	if cap(buf) > MaxReused {
		return nil
	}
	return buf[:0]
}
