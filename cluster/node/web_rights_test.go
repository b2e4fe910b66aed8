package node_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

// Who may do a thing to the topic orders; "" has not logged in. These tests spell out the rights, so
// that a wrong one in the broker's own tables shows.
var (
	anybody    = []string{"", "stranger", "publisher", "consumer", "owner", "root"}
	anyUser    = anybody[1:]
	topicUsers = anybody[2:]
	consumers  = anybody[3:]
	owners     = anybody[4:]
	rootAlone  = anybody[5:]
	publishers = []string{"publisher", "owner", "root"}
)

func whoMaySend(v *protocol.Verb) []string {
	switch v.Name {
	case "AUTH", "HELP", "PING", "QUIT", "CONNECT", "PEER":
		return anybody
	case "STATS", "TOPIC LIST", "CLUSTER STATUS":
		return anyUser
	case "TOPIC INFO", "TOPIC ROUTE", "GROUP LIST", "GROUP INFO":
		return topicUsers
	case "PUB", "BPUB":
		return publishers
	case "GET", "FIND", "PULL", "SUB", "ACK", "NAK", "RELEASE", "RENEW", "LEAVE":
		return consumers
	}
	if v.NamesTopic() {
		return owners
	}
	return rootAlone
}

func sampleRequest(v *protocol.Verb) string {
	if v == protocol.Auth {
		return "AUTH root " + sitePassword + "\r\n"
	}
	line := protocol.NewLine(nil, 0, v)
	for i, arg := range v.Args {
		if i == 0 && v.NamesTopic() {
			line = line.Arg("orders")
		} else if arg[0] != '[' {
			line = line.Arg("0")
		}
	}
	switch v.Body {
	case protocol.PayloadBody, protocol.BatchBody:
		return string(line.Payload([]byte("x")))
	case protocol.LineBody:
		line = append(line, " {}"...)
	}
	return string(line.End())
}

// walkVerbs sends each verb as each user. In a cluster, no user may send what is for brokers.
func walkVerbs(s site) {
	for _, v := range protocol.Requests.Verbs {
		for _, user := range anybody {
			want := slices.Contains(whoMaySend(v), user) && (s.Config.Cluster == nil || !v.Internal || v == protocol.Peer)
			conn := s.dial(user)
			conn.Send(sampleRequest(v) + "PING\r\n")
			if reply := conn.Line(); strings.HasPrefix(reply, "-ERR denied") == want {
				s.t.Errorf("%s as %q should be allowed: %v, and got %.200s", v.Name, user, want, reply)
			}
			_ = conn.Close()
		}
	}
}

var whoMayFetch = map[string][]string{
	"/healthz": anybody, "/readyz": anybody,
	"/metrics": anyUser, "/{$}": anyUser, "/assets/{file}": anyUser,
	"/api/broker": anyUser, "/api/topics": anyUser, "/api/groups": anyUser, "/api/shards": anyUser,
	"/api/topics/{topic}": topicUsers, "/api/topics/{topic}/groups": topicUsers, "/api/topics/{topic}/groups/{group}": topicUsers,
	"/api/topics/{topic}/messages/{partition}/{position}": consumers, "/api/topics/{topic}/find": consumers,
	"/debug/pprof/{profile...}": rootAlone,
}

var samplePath = strings.NewReplacer("{topic}", "orders", "{group}", "billing", "{partition}", "0", "{position}", "first",
	"/find", "/find?key=k", "{$}", "", "{file}", "app.js", "{profile...}", "goroutine?debug=2").Replace

// walkRoutes fetches each route as each user, and returns all that was answered.
func walkRoutes(s site) (answers string) {
	for _, pattern := range s.Node.RoutePatterns() {
		path := samplePath(pattern)
		for _, user := range anybody {
			want := http.StatusOK
			if allowed := slices.Contains(whoMayFetch[pattern], user); !allowed && user == "" {
				want = http.StatusUnauthorized
			} else if !allowed {
				want = http.StatusForbidden
			} else if pattern == "/api/shards" && s.Config.Cluster == nil {
				want = http.StatusBadRequest
			}
			status, body := s.fetch(user, path)
			if answers += body; status != want {
				s.t.Errorf("%s as %q: got %d %.200s, want %d", path, user, status, body, want)
			}
		}
		status, body := s.fetch("", path, func(r *http.Request) { r.SetBasicAuth("root", "s3cret-but-wrong") })
		if answers += body; status != http.StatusUnauthorized && !slices.Contains(whoMayFetch[pattern], "") {
			s.t.Errorf("%s with a wrong password: got %d", path, status)
		}
		if status, _ := s.fetch("root", path, func(r *http.Request) { r.Method = http.MethodPost }); status != http.StatusMethodNotAllowed {
			s.t.Errorf("POST %s: got %d", path, status)
		}
	}
	return answers
}

func TestEveryVerbAndRouteNeedsItsRight(t *testing.T) {
	s := startSite(t, withSiteUsers)
	s.do("PUB orders key=k :hello", "PULL orders billing")
	walkRoutes(s)
	walkVerbs(s)
}

func TestRightsHoldInAClusterAndSecretsStayIn(t *testing.T) {
	var logged bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
	withLog := func(_ *conf.Config, o *node.Options) { o.Logger = logger }
	start := siteCluster(t)
	master := start(1, "a", withLog)
	replica := start(2, "a", withLog) // so brokers are allowed their own verbs, and this one relays
	master.do("PUB orders key=k :hello", "PULL orders billing")
	replica.await("/api/topics/orders/groups/billing", `"name":"billing"`)
	seen := walkRoutes(replica) + strings.Join(replica.dial("root").Ask("STATS"), "")
	walkVerbs(replica)
	replica.dial("").Play("> AUTH s3cret-as-the-name s3cret-but-wrong\n-ERR denied...")
	replica.fetch("s3cret-as-the-name", "/")
	replica.Stop()
	master.Stop()

	if !strings.Contains(logged.String(), "refused a login") {
		t.Error("no refused login was logged")
	}
	for line := range strings.Lines(seen + logged.String()) {
		if strings.Contains(line, "s3cret") || strings.Contains(line, "$2a$") {
			t.Errorf("a secret shows in %s", line)
		}
	}
}

func TestListsHoldOnlyTheUsersTopics(t *testing.T) {
	s := startSite(t, withSiteUsers)
	s.do("PULL orders billing", "PULL others audit")
	for _, path := range []string{"/api/topics", "/api/groups", "/metrics"} {
		if _, body := s.fetch("consumer", path); !strings.Contains(body, `"orders"`) || strings.Contains(body, `"others"`) {
			t.Errorf("%s shows the consumer %s", path, body)
		}
	}
}

func TestHTTPReachesOnlyVerbsThatRead(t *testing.T) {
	for _, v := range node.WebVerbs() {
		if !slices.Contains([]string{"GET", "FIND", "TOPIC LIST", "TOPIC INFO", "GROUP LIST", "GROUP INFO", "CLUSTER STATUS"}, v.Name) {
			t.Errorf("HTTP reaches %s", v.Name)
		}
	}
	s := startSite(t)
	s.do("PUB orders key=k :hello")
	for path, want := range map[string]int{
		"/api/topics/new":                                         http.StatusNotFound,
		"/api/topics/new/messages/0/first":                        http.StatusNotFound,
		"/api/topics/orders/groups/new":                           http.StatusNotFound,
		"/api/topics/orders%0ATOPIC%20DELETE%20orders":            http.StatusBadRequest,
		"/api/topics/orders/messages/0/last%20wait=1h":            http.StatusBadRequest,
		"/api/topics/orders/messages/0/last?wait=1h":              http.StatusBadRequest,
		"/api/topics/orders/find?key=k&key=l":                     http.StatusBadRequest,
		"/api/topics/orders/find?key=k%0ATOPIC%20DELETE%20orders": http.StatusOK,
	} {
		if status, body := s.fetch("", path); status != want {
			t.Errorf("%s: got %d %s, want %d", path, status, body, want)
		}
	}
	s.dial("").Play("> TOPIC LIST\nROW {\"name\":\"orders\"...\"messages\":1,...\n+OK count=1\n> GROUP LIST\n+OK count=0")
}
