package conf

import "golang.org/x/sys/unix"

// memorySize is the machine's memory. It is 0 if unknown.
func memorySize() int64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return int64(size)
}
