// Package process runs real imago serve processes, for tests that kill, pause and restart a broker.
// It needs the go command and a checkout of imago, and imports nothing of the broker.
package process

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

const module = "github.com/imagomq/imago"

// Binary returns the path of the imago command, which is built once, without the race detector.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildOnce()
	if err != nil {
		t.Fatalf("building imago: %v", err)
	}
	return path
}

// buildOnce builds into the checkout, where the test binaries of all packages share the result.
var buildOnce = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("finding %s: %w", module, err)
	}
	root := strings.TrimSpace(string(out))
	if err := visitSources(root); err != nil {
		return "", err
	}
	folder := filepath.Join(root, ".tools", "test")
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(folder)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(folder, "imago")
	build := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-o", path, ".")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// visitSources lists every source folder, so that go test reuses no result from before they changed.
func visitSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return err
	})
}
