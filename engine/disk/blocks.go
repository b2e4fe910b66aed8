package disk

import (
	"sync"
	"unsafe"
)

// BlockSize aligns the memory, the offset and the size of a write past the page cache.
const BlockSize = 4 << 10

func wholeBlocks(size int64) int64 { return (size + BlockSize - 1) / BlockSize * BlockSize }

// alignedBytes is make for a slice that begins on a block's boundary.
func alignedBytes(size, capacity int) []byte {
	buf := make([]byte, capacity+BlockSize)
	skip := int(-uintptr(unsafe.Pointer(&buf[0])) % BlockSize)
	return buf[skip : skip+size : skip+capacity]
}

var zeros = sync.OnceValue(func() []byte { return alignedBytes(256<<10, 256<<10) })

// extendWithZeros writes real blocks, from the first that the file has nothing of, up to size.
func extendWithZeros(f File, size int64) error {
	end, err := f.Size()
	for end = wholeBlocks(end); err == nil && end < size; end += int64(len(zeros())) {
		_, err = f.WriteAt(zeros()[:min(int64(len(zeros())), size-end)], end)
	}
	return err
}
