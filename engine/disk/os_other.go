//go:build !linux

package disk

// Sync is that of os.File, which on macOS is F_FULLFSYNC.

func (osFile) StartSync(_, _ int64) {}

func (osFile) BypassCache() {}

func (f osFile) Allocate(size int64) error { return extendWithZeros(f, size) }
