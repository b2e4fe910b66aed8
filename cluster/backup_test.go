package cluster_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/cluster"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk"
)

// backUp returns the folder of a backup of b, and an option that starts a broker on it.
func backUp(t *testing.T, b *imagotest.Broker) (folder string, restore imagotest.Option) {
	t.Helper()
	folder = t.TempDir()
	err := b.Node.Broker().Store().Backup(t.Context(), func(path string, _ int64, contents io.Reader) error {
		path = filepath.Join(folder, path)
		data, err := io.ReadAll(contents)
		if err == nil {
			err = os.MkdirAll(filepath.Dir(path), 0o700)
		}
		if err == nil {
			err = os.WriteFile(path, data, 0o600)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return folder, imagotest.WithConfig(func(config *conf.Config) { config.Data = folder })
}

func TestABackupRejoinsItsShardAndCatchesUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, two := c.start(1, "a"), c.start(2, "a")
	publish(t, dial(t, one), "t", 0, 100)
	folder, restore := backUp(t, one)
	publish(t, dial(t, one), "t", 100, 50)

	fsys, err := disk.OpenOS(folder)
	if err != nil {
		t.Fatal(err)
	}
	if cluster.CheckStandalone(fsys) == nil {
		t.Error("a standalone broker would serve a shard's backup")
	}
	two.Restart(restore)
	awaitReady(t, two)
	awaitIdentical(t, "t", 0, one, two)
	expectNumbers(t, dial(t, two), "t", 150)
}

func TestABackupRestoresALostShardOnlyByCommand(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one := c.start(1, "a")
	publish(t, dial(t, one), "t", 0, 100)
	_, restore := backUp(t, one)
	publish(t, dial(t, one), "t", 9000, 1)

	one.Restart(restore)
	conn := dial(t, one)
	if master := masterOf(one, "a"); master != -1 {
		t.Fatalf("broker %d was elected", master)
	}
	conn.Play("> CLUSTER ELECT 1 lose_messages=true\n+OK")
	publish(t, conn, "t", 100, 50)
	two := c.start(2, "a")
	awaitIdentical(t, "t", 0, one, two)
	expectNumbers(t, dial(t, two), "t", 150)
}
