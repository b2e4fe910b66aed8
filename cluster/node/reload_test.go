package node_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/protocol"
)

func listed(name string, partitions int) conf.Topic {
	settings := protocol.DefaultTopicSettings()
	settings.Partitions = partitions
	return conf.Topic{Name: name, Settings: settings}
}

func TestReloadChangesTopicsAndLimitsOnALiveConnection(t *testing.T) {
	b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) { c.Topics = []conf.Topic{listed("old", 1), listed("grown", 1)} }))
	c := telnet.Dial(t, b.Addr)
	c.Play("> PUB old :kept\n+OK ...\n> RELOAD\nROW {\"changed\":[],\"needs_restart\":[]}\n+OK")

	b.Edit(func(c *conf.Config) {
		c.Topics = []conf.Topic{listed("grown", 2), listed("new", 1)}
		c.Limits.MaxMessage, c.Data = 1024, "elsewhere"
		c.Sync = conf.Sync{Mode: conf.SyncBatch, Messages: 1, Bytes: 1 << 20, Interval: time.Second}
	})
	c.Play(`
		> RELOAD
		ROW {"changed":["sync","limits","topics: old is no longer listed...","topics: grown","topics: new"],"needs_restart":["data"]}
		+OK
		> PUB grown partition=1 :x
		+OK partition=1 offset=0
		> GET old 0 0
		MSG ...
		kept
		+OK ...
		> STATS
		ROW ..."sync_mode":"batch"...
		+OK`)

	b.Edit(func(c *conf.Config) {
		c.Topics, c.Limits.MaxMessage = []conf.Topic{listed("never", 1), listed("grown", 1)}, 1<<20
	})
	c.Play(`
		> RELOAD
		-ERR conflict nothing was changed: topics: grown has 2 partitions...
		> GET never 0 0
		-ERR no_topic ...
		> PUB old 1025
		-ERR too_large ...limit is 1024`)
}

func TestReloadChangesRightsOnALiveConnection(t *testing.T) {
	admin, app := conf.User{Name: "root", PasswordHash: credentials.Hash("r"), Admin: []string{"*"}}, conf.User{Name: "app", PasswordHash: credentials.Hash("a=b c")}
	app.Publish = []string{"orders.*"}
	b := imagotest.Start(t)
	c, operator := telnet.Dial(t, b.Addr), telnet.Dial(t, b.Addr)
	c.Play("> PUB orders.eu :open\n+OK ...")
	reloadWith := func(users ...conf.User) {
		b.Edit(func(c *conf.Config) { c.Users = users })
		operator.Play("> AUTH root r\n+OK\n> RELOAD\nROW {\"changed\":[\"users\"]...\n+OK")
	}

	reloadWith(admin, app)
	c.Play(`
		> PUB orders.eu :x
		-ERR denied log in first...
		> AUTH app wrong
		-ERR denied ...
		> AUTH app "a=b c"
		+OK
		> PUB orders.eu :x
		+OK ...
		> PUB other :x
		-ERR denied the user app needs the publish right on "other"
		> GET orders.eu 0 0
		-ERR denied ...`)
	app.Publish = nil
	reloadWith(admin, app)
	c.Play("> PUB orders.eu :x\n-ERR denied the user app needs ...")
	reloadWith(admin)
	c.Play("> STATS\n-ERR denied log in first...\n> AUTH app x\n-ERR denied ...\n> AUTH app y\n-ERR denied ...")
	if rest := c.Rest(); rest != "" {
		t.Errorf("after three failed logins came %q", rest)
	}
}

func TestAConnectionThatNeverLogsInIsClosed(t *testing.T) {
	b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) {
		c.Users, c.Limits.RequestTimeout = []conf.User{{Name: "app", PasswordHash: credentials.Hash("a")}}, time.Second
	}))
	c := telnet.Dial(t, b.Addr)
	c.Expect("-ERR denied no login came in time...")
	c.Rest()
}

// issue writes a self-signed certificate for the loopback address, and returns a configuration that trusts it.
func issue(t *testing.T, files conf.TLS) *tls.Config {
	t.Helper()
	certificate := credentials.NewCertificate()
	for path, data := range map[string][]byte{files.Cert: certificate.Cert, files.Key: certificate.Key} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return certificate.Client()
}

func TestReloadReplacesTheCertificate(t *testing.T) {
	files := conf.TLS{Cert: filepath.Join(t.TempDir(), "cert.pem"), Key: filepath.Join(t.TempDir(), "key.pem")}
	old := issue(t, files)
	b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) { c.TLS = files }))
	client, err := imago.Dial(t.Context(), b.Addr, imago.WithTLS(old))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	renewed := issue(t, files)
	reports, err := imago.Rows[protocol.ReloadReport](t.Context(), client, imago.Request{Verb: protocol.Reload})
	if err != nil || len(reports[0].Changed) != 1 || reports[0].Changed[0] != "tls" {
		t.Fatalf("got %v, %v", reports, err)
	}
	for config, wantTrusted := range map[*tls.Config]bool{old: false, renewed: true} {
		conn, err := tls.Dial("tcp", b.Addr, config)
		if err == nil {
			conn.Close()
		}
		if (err == nil) != wantTrusted {
			t.Errorf("trusted should be %v, and the handshake gave %v", wantTrusted, err)
		}
	}
}

func TestAReloadThatTheDiskRefusesChangesNothing(t *testing.T) {
	fsys := disktest.New(1)
	b := imagotest.Start(t, func(_ *conf.Config, options *node.Options) { options.FS = fsys })
	c := telnet.Dial(t, b.Addr)
	b.Edit(func(c *conf.Config) {
		c.Topics, c.Users = []conf.Topic{listed("new", 1)}, []conf.User{{Name: "root", PasswordHash: credentials.Hash("r"), Admin: []string{"*"}}}
		c.Sync = conf.Sync{Mode: conf.SyncBatch, Messages: 1, Bytes: 1 << 20, Interval: time.Second}
	})
	fsys.SetHook(func(op disktest.Op) error {
		if op.Kind == disktest.Mkdir {
			return syscall.EIO
		}
		return nil
	})
	c.Play(`
		> RELOAD
		-ERR storage nothing was changed: topics: new: ...
		> STATS
		ROW ..."topics":0,..."sync_mode":"always"...
		+OK`)
	fsys.SetHook(func(disktest.Op) error { return nil })
	c.Play(`
		> RELOAD
		ROW {"changed":["sync","users","topics: *","topics: new"]...
		+OK`)
}
