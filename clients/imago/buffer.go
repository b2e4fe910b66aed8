package imago

import (
	"math/bits"
	"sync"
)

// Buffers from 4 KiB to 16 MiB are reused, in pools by the power of two that is their capacity.
const smallestPooled, largestPooled = 12, 24

var buffers [largestPooled + 1]sync.Pool

// newBuffer returns size bytes of any content.
func newBuffer(size int) []byte {
	class := bits.Len(uint(size - 1))
	if class < smallestPooled || class > largestPooled {
		return make([]byte, size)
	}
	if buf, ok := buffers[class].Get().(*[]byte); ok {
		return (*buf)[:size]
	}
	return make([]byte, size, 1<<class)
}

// freeBuffer takes back a buffer that nothing points into any more.
func freeBuffer(buf []byte) {
	class := bits.Len(uint(cap(buf))) - 1
	if smallestPooled <= class && class <= largestPooled {
		pooled := buf
		buffers[class].Put(&pooled)
	}
}
