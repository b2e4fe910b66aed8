package conf

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/imagomq/imago/protocol"
)

var (
	topicPattern = regexp.MustCompile(`^[A-Za-z0-9_.*-]+$`)
	hostName     = regexp.MustCompile(`^[A-Za-z0-9_.:%-]*$`)
	rootPath     = regexp.MustCompile(`^(/[A-Za-z0-9_-][A-Za-z0-9_.-]*)+$`)
	digestAuth   = regexp.MustCompile(`^[^:]+:.`)
)

// mistakes gathers all that is wrong, so that one run shows it all.
type mistakes []error

func (m *mistakes) require(ok bool, format string, args ...any) {
	if !ok {
		*m = append(*m, fmt.Errorf(format, args...))
	}
}

func (m *mistakes) add(key string, err error) {
	if err != nil {
		m.require(false, "%s: %s", key, protocol.AsError(err, protocol.Syntax).Text)
	}
}

// address checks a HOST:PORT, and returns the host.
func (m *mistakes) address(key, address string) (host string, ok bool) {
	host, port, _ := net.SplitHostPort(address)
	_, err := strconv.ParseUint(port, 10, 16)
	ok = err == nil && hostName.MatchString(host)
	if strings.Contains(address, "@") {
		address = "...@..." // a URL may hold a password
	}
	m.require(ok, "%s: %s is not HOST:PORT, such as 127.0.0.1:4272", key, protocol.Excerpt(address))
	return host, ok
}

// Check names every setting that is out of its range or contradicts another.
func (c Config) Check() error {
	var m mistakes
	m.require(c.Data != "", "data: name the folder that holds the messages")
	c.checkAddresses(&m)
	c.Sync.check(&m)
	c.Limits.check(&m)
	c.checkTopics(&m)
	c.checkSecurity(&m)
	if c.Cluster != nil {
		c.Cluster.check(&m)
	}
	return errors.Join(m...)
}

func (c Config) checkAddresses(m *mistakes) {
	listener := func(key, address string) (host string, ok bool) {
		host, ok = m.address(key, address)
		m.require(!ok || isLoopback(host) || len(c.Users) > 0 || c.AllowAnonymous,
			"%s: other machines can reach %s, and there are no users; add users, or set allow_anonymous: true to let anyone in",
			key, address)
		return host, ok
	}
	if host, ok := listener("listen", c.Listen); ok && c.Cluster != nil {
		m.require(c.Advertise != "" || !isEveryAddress(host),
			"advertise: give the address by which clients and brokers reach this one, since listen is %s", c.Listen)
	}
	if c.HTTP != Off {
		listener("http", c.HTTP)
	}
	for _, name := range c.HTTPHosts {
		m.require(hostName.MatchString(name) && !strings.Contains(name, ":"), "http_hosts: list bare host names, with no scheme, port or *")
	}
	if c.Advertise != "" {
		host, ok := m.address("advertise", c.Advertise)
		m.require(!ok || !isEveryAddress(host) && !strings.HasSuffix(c.Advertise, ":0"),
			"advertise: nobody can connect to %s; give this broker's own host and port", c.Advertise)
	}
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func isEveryAddress(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func (s Sync) check(m *mistakes) {
	switch s.Mode {
	case SyncAlways:
		m.require(s == Sync{Mode: SyncAlways},
			"sync.messages, sync.bytes and sync.interval apply only to sync.mode: batch; remove them or set that")
	case SyncBatch:
		m.require(s.Messages > 0, "sync.messages: it must be at least 1")
		m.require(s.Bytes > 0, "sync.bytes: it must be at least 1")
		m.require(s.Interval > 0, "sync.interval: it must be above 0")
	default:
		m.require(false, "sync.mode: %s is not always or batch", protocol.Excerpt(s.Mode))
	}
}

func (l Limits) check(m *mistakes) {
	m.require(l.MaxMessage > 0 && l.MaxMessage <= protocol.MaxPayload, "limits.max_message: it must be from 1 byte to 1GiB")
	m.require(l.MaxConnections > 0, "limits.max_connections: it must be at least 1")
	m.require(l.MaxPartitions > 0, "limits.max_partitions: it must be at least 1")
	m.require(l.RequestTimeout > 0, "limits.request_timeout: it must be above 0")
}

func (c Config) checkTopics(m *mistakes) {
	seen := map[string]bool{}
	for _, topic := range c.Topics {
		if topic.Name != AnyTopic {
			m.add("topics", protocol.CheckTopic(topic.Name))
		}
		key := "topics: " + protocol.Excerpt(topic.Name)
		m.require(!seen[topic.Name], "%s is listed twice", key)
		seen[topic.Name] = true
		m.add(key, topic.Settings.Check())
		m.require(topic.Settings.Partitions <= c.Limits.MaxPartitions, "%s has more partitions than limits.max_partitions", key)
	}
}

func (c Config) checkSecurity(m *mistakes) {
	m.require((c.TLS.Cert == "") == (c.TLS.Key == ""), "tls.cert and tls.key: give both or neither")
	m.require(c.TLS.CA == "" || c.TLS.Cert != "", "tls.ca: it applies only with tls.cert and tls.key")
	if len(c.Users) > 0 {
		m.require(!c.AllowAnonymous, "allow_anonymous: with users everyone must log in; remove one or the other")
		m.require(c.Cluster == nil || c.Cluster.Secret != "",
			"cluster.secret: with users, brokers need a shared secret to authenticate each other")
	}
	seen := map[string]bool{}
	for _, user := range c.Users {
		m.add("users", protocol.CheckName("user", user.Name))
		key := "users: " + protocol.Excerpt(user.Name)
		m.require(!seen[user.Name], "%s is listed twice", key)
		seen[user.Name] = true
		const hashSize = 60
		_, err := bcrypt.Cost([]byte(user.PasswordHash))
		m.require(err == nil && len(user.PasswordHash) == hashSize, "%s: password_hash must be a bcrypt hash, not the password", key)
		for _, pattern := range slices.Concat(user.Publish, user.Consume, user.Admin) {
			m.require(topicPattern.MatchString(pattern), "%s: the pattern %s must be a topic name, with * for any part of it",
				key, protocol.Excerpt(pattern))
		}
	}
}

func (c *Cluster) check(m *mistakes) {
	m.require(len(c.ZooKeeper) > 0, "cluster.zookeeper: list the ZooKeeper servers, or remove the cluster section to run standalone")
	for _, server := range c.ZooKeeper {
		m.address("cluster.zookeeper", server)
	}
	m.require(rootPath.MatchString(c.Root), "cluster.root: %s is not a path such as /imago", protocol.Excerpt(c.Root))
	m.require(c.BrokerID >= 0, "cluster.broker_id: give this broker a number that no other has")
	m.add("cluster.shard", protocol.CheckName("shard", c.Shard))
	m.require(c.SessionTimeout >= 100*time.Millisecond && c.SessionTimeout <= time.Hour,
		"cluster.session_timeout: it must be from 100ms to 1h")
	m.require(c.MinInSync >= 0, "cluster.min_in_sync: it cannot be negative")
	m.require(c.ReplicaReads >= 0, "cluster.replica_reads: it cannot be negative")
	m.require(c.ZooKeeperAuth == "" || digestAuth.MatchString(c.ZooKeeperAuth), "cluster.zookeeper_auth: write it as user:password")
}
