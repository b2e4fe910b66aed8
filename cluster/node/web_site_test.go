package node_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/cluster/zktest"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk/disktest"
)

// site is a broker with HTTP.
type site struct {
	*imagotest.Broker
	t *testing.T
}

func startSite(t *testing.T, options ...imagotest.Option) site {
	withHTTP := imagotest.WithConfig(func(c *conf.Config) { c.HTTP = "127.0.0.1:0" })
	return site{imagotest.Start(t, append([]imagotest.Option{withHTTP}, options...)...), t}
}

func onDisk(fsys *disktest.FS) imagotest.Option {
	return func(_ *conf.Config, o *node.Options) { o.FS = fsys }
}

// Every user has this password.
const sitePassword = "s3cret-pässword"

func withSiteUsers(c *conf.Config, _ *node.Options) {
	hash := credentials.Hash(sitePassword)
	orders, others := []string{"orders"}, []string{"other*"}
	c.Users = []conf.User{
		{Name: "stranger", Admin: others}, {Name: "publisher", Publish: orders}, {Name: "consumer", Consume: orders},
		{Name: "owner", Admin: orders}, {Name: "root", Admin: []string{"*"}},
	}
	for i := range c.Users {
		c.Users[i].PasswordHash = hash
	}
}

const siteSecret = "s3cret-of-the-cluster"

// siteCluster starts ZooKeeper, and returns what starts a broker with users and waits until it is ready.
func siteCluster(t *testing.T) func(id int, shard string, options ...imagotest.Option) site {
	zooKeeper, err := zktest.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = zooKeeper.Close() })
	return func(id int, shard string, options ...imagotest.Option) site {
		s := startSite(t, append(options, withSiteUsers, imagotest.WithConfig(func(c *conf.Config) {
			c.Cluster = &conf.Cluster{
				ZooKeeper: []string{zooKeeper.Addr()}, Root: "/imago", BrokerID: id, Shard: shard, SessionTimeout: 10 * time.Second,
				Secret: siteSecret, ZooKeeperAuth: "imago:s3cret-of-zookeeper",
			}
		}))...)
		s.await("/readyz", "ok\n")
		return s
	}
}

func (s site) url(path string) string { return "http://" + s.Node.HTTPAddr() + path }

// fetch asks as a user, or with "" as nobody.
func (s site) fetch(user, path string, edits ...func(*http.Request)) (status int, body string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url(path), nil)
	if err != nil {
		s.t.Fatal(err)
	}
	if request.Close = true; user != "" {
		request.SetBasicAuth(user, sitePassword)
	}
	for _, edit := range edits {
		edit(request)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// await asks until the answer holds some text.
func (s site) await(path, text string) {
	s.t.Helper()
	var body string
	if !await.Holds(func() bool {
		_, body = s.fetch("root", path)
		return strings.Contains(body, text)
	}) {
		s.t.Fatalf("%s never held %q:\n%s", path, text, body)
	}
}

func (s site) dial(user string) *telnet.Conn {
	conn := telnet.Dial(s.t, s.Addr)
	if user != "" {
		conn.Play("> AUTH " + user + " " + sitePassword + "\n+OK")
	}
	return conn
}

// do sends requests that must succeed, on a connection that stays open.
func (s site) do(requests ...string) {
	s.t.Helper()
	conn := s.dial("root")
	for _, request := range requests {
		if reply := conn.Ask(request); !strings.HasPrefix(reply[len(reply)-1], "+OK") {
			s.t.Fatalf("%.80s: %q", request, reply)
		}
	}
}
