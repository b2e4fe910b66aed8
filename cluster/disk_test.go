package cluster_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk/disktest"
)

func TestAMasterWhoseDiskFailsHandsTheShardOn(t *testing.T) {
	t.Parallel()
	c, disk := newCluster(t), disktest.New(1)
	one := c.start(1, "a", func(_ *conf.Config, options *node.Options) { options.FS = disk })
	two := c.start(2, "a")
	conn := dial(t, two)
	publish(t, conn, "t", 0, 100)

	disk.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Sync {
			return syscall.EIO
		}
		return nil
	})
	await.Until(t, "a publish is stored", func() bool { return strings.HasPrefix(conn.Ask("PUB t id=once :100")[0], "+OK") })
	if master := masterOf(two, "a"); master != 2 {
		t.Fatalf("the master is broker %d", master)
	}
	publish(t, conn, "t", 101, 99)

	disk.SetHook(func(disktest.Op) error { return nil })
	awaitReady(t, one)
	awaitIdentical(t, "t", 0, one, two)
	expectNumbers(t, dial(t, one), "t", 200)
}

func TestALongSyncIntervalDoesNotHoldUpCommits(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	lazy := imagotest.WithConfig(func(config *conf.Config) {
		config.Sync = conf.Sync{Mode: conf.SyncBatch, Messages: 1000, Bytes: 1 << 20, Interval: time.Hour}
	})
	one, _ := c.start(1, "a", lazy), c.start(2, "a", lazy)
	dial(t, one).Play("> PUB t :x\n+OK ...\n> GET t 0 0 wait=1m\nMSG t 0 0 ...\nx\n+OK count=1 ...")
}
