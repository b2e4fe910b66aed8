package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

func backupCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:   "backup <dir>",
		Short: "Copy a running broker's data",
		Long: `Copy a running broker's topics, messages and groups, as they are at one instant, into a
folder that is new or empty. Publishing goes on meanwhile.

The copy is a data folder: imago serve --data starts from it, unless the backup failed.
Archived segments are left out. In a cluster, a backup is of one broker's shard.`,
		Example: `  imago backup /backups/monday
  imago backup /backups/monday --server broker2:4272 && imago check /backups/monday`,
	}, runBackup)
}

func runBackup(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
	dir := args[0]
	if entries, err := os.ReadDir(dir); dir == "" || len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return usagef("%q is not an empty folder; name one that is new or empty", dir)
	}
	fsys, err := disk.OpenOS(dir)
	if err != nil {
		return err
	}
	lock, err := fsys.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()

	copied, bar := folderCopy{fs: fsys}, newByteProgress("copying")
	_, err = client.Stream(ctx, imago.Request{Verb: protocol.Backup}, func(f *protocol.Frame) error {
		_ = bar.Add(len(f.Payload)) // progress that cannot be shown is no reason to stop
		return copied.add(f)
	})
	_ = bar.Clear()
	if err = errors.Join(err, copied.closeFile()); err == nil {
		err = copied.finish()
	}
	if err != nil {
		return fmt.Errorf("the backup is unfinished, so empty %s before trying again: %w", dir, err)
	}
	notef(cmd, "copied %s in %d files to %s", showSize(copied.bytes), copied.files, dir)
	return nil
}

// folderCopy writes FILE frames into an empty folder.
type folderCopy struct {
	fs    disk.FS
	files int
	bytes int64

	name string
	file disk.File
	size int64
	// identity makes the folder a data folder, so it is held back until all else is durable.
	identity []byte
}

func (c *folderCopy) add(f *protocol.Frame) error {
	if f.Verb != protocol.File {
		return fmt.Errorf("the broker sent %s in a backup", f.Verb.Name)
	}
	name := string(f.Args[0])
	offset, _ := f.Option("offset")
	if !fs.ValidPath(name) || name == "." {
		return fmt.Errorf("the broker sent the path %s, which is not inside the folder", protocol.Excerpt(name))
	}
	if name != c.name {
		if err := c.closeFile(); err != nil {
			return err
		}
		c.name, c.size, c.files = name, 0, c.files+1
	}
	if string(offset) != fmt.Sprint(c.size) {
		return fmt.Errorf("the broker sent offset %s of %s, where %d was due", protocol.Excerpt(offset), protocol.Excerpt(name), c.size)
	}
	err := c.write(f.Payload)
	c.size, c.bytes = c.size+int64(len(f.Payload)), c.bytes+int64(len(f.Payload))
	return err
}

func (c *folderCopy) write(part []byte) (err error) {
	if c.name == log.IdentityName {
		c.identity = append(c.identity[:0], part...)
		return nil
	}
	if c.file == nil {
		if c.file, err = c.create(); err != nil {
			return err
		}
	}
	_, err = c.file.WriteAt(part, c.size)
	return err
}

func (c *folderCopy) create() (disk.File, error) {
	file, err := c.fs.Create(c.name)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := disk.MkdirAll(c.fs, path.Dir(c.name)); err != nil {
		return nil, err
	}
	return c.fs.Create(c.name)
}

func (c *folderCopy) closeFile() error {
	file := c.file
	if c.file = nil; file == nil {
		return nil
	}
	return errors.Join(file.Sync(), file.Close(), c.fs.SyncDir(path.Dir(c.name)))
}

func (c *folderCopy) finish() error {
	if c.identity == nil {
		return fmt.Errorf("the broker sent no %s", log.IdentityName)
	}
	return disk.WriteFile(c.fs, log.IdentityName, c.identity)
}
