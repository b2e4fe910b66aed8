package cli

import (
	"strings"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

func copyFrames(fsys disk.FS, frames ...string) error {
	c := folderCopy{fs: fsys}
	for _, frame := range frames {
		f, err := protocol.NewReplyReader(strings.NewReader(frame + "\r\n")).Next()
		if err == nil {
			err = c.add(f)
		}
		if err != nil {
			return err
		}
	}
	if err := c.closeFile(); err != nil {
		return err
	}
	return c.finish()
}

func TestBackupRefusesWrongFrames(t *testing.T) {
	const identity = "FILE imago.json offset=0 2\r\n{}"
	for frame, want := range map[string]string{
		"FILE ../x offset=0 1\r\nx":      "not inside the folder",
		"FILE /x offset=0 1\r\nx":        "not inside the folder",
		"FILE a/../../x offset=0 1\r\nx": "not inside the folder",
		"FILE . offset=0 1\r\nx":         "not inside the folder",
		"FILE x offset=7 1\r\nx":         "0 was due",
		"FILE x 1\r\nx":                  "0 was due",
		"ROW {}":                         "sent ROW",
	} {
		fsys := disktest.New(1)
		err := copyFrames(fsys, identity, frame)
		if entries, _ := fsys.List("."); err == nil || !strings.Contains(err.Error(), want) || len(entries) > 0 {
			t.Errorf("%q gives %v and leaves %v", frame, err, entries)
		}
	}
	if err := copyFrames(disktest.New(1), "FILE x offset=0 1\r\nx"); err == nil {
		t.Error("a backup with no imago.json passes")
	}
}

func TestBackupSurvivesAPowerCut(t *testing.T) {
	for seed := range uint64(20) {
		fsys := disktest.New(seed)
		err := copyFrames(fsys, "FILE a/b/c offset=0 2\r\nab", "FILE a/b/c offset=2 1\r\nc", "FILE a/empty offset=0 0\r\n", "FILE imago.json offset=0 2\r\n{}")
		if err != nil {
			t.Fatal(err)
		}
		fsys = fsys.PowerCut()
		for name, want := range map[string]string{"a/b/c": "abc", "a/empty": "", "imago.json": "{}"} {
			if got, err := disk.ReadFile(fsys, name); err != nil || string(got) != want {
				t.Fatalf("seed %d: %s has %q, %v", seed, name, got, err)
			}
		}
	}
}
