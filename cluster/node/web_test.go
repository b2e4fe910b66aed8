package node_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk/disktest"
)

func TestOnlyTheBrokersOwnNamesAreServed(t *testing.T) {
	s := startSite(t, imagotest.WithConfig(func(c *conf.Config) { c.HTTPHosts = []string{"Imago.example"} }))
	for host, known := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:4273": true, "[::1]": true, "LOCALHOST:4273": true, "localhost.": true, "imago.example": true,
		"rebound.example": false, "localhost.rebound.example": false, "127.0.0.1.rebound.example:4273": false, ":4273": false,
	} {
		for _, pattern := range s.Node.RoutePatterns() {
			status, body := s.fetch("", samplePath(pattern), func(r *http.Request) { r.Host = host })
			if want := known || pattern == "/healthz" || pattern == "/readyz"; want == (status == http.StatusMisdirectedRequest) {
				t.Errorf("%s at %s: got %d %.100s", pattern, host, status, body)
			}
		}
	}
}

func TestRequestsOutOfBoundsAreRefused(t *testing.T) {
	s := startSite(t)
	crossSite := func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") }
	for _, c := range []struct {
		path string
		edit func(*http.Request)
		want int
	}{
		{"/", crossSite, http.StatusOK},
		{"/debug/pprof/profile", crossSite, http.StatusForbidden},
		{"/healthz", func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(strings.NewReader("x")), 1 }, http.StatusRequestEntityTooLarge},
		{"/healthz", func(r *http.Request) { r.Header.Set("Cookie", strings.Repeat("x", 24<<10)) }, http.StatusRequestHeaderFieldsTooLarge},
		{"/debug/pprof/profile?seconds=301", func(*http.Request) {}, http.StatusBadRequest},
		{"/debug/pprof/cmdline", func(*http.Request) {}, http.StatusNotFound},
	} {
		if status, body := s.fetch("", c.path, c.edit); status != c.want {
			t.Errorf("%s: got %d %.100s, want %d", c.path, status, body, c.want)
		}
	}
}

func TestHTTPConnectionsAreBoundedAndEndWithTheNode(t *testing.T) {
	s := startSite(t)
	var conns []net.Conn
	for range node.MaxWebConnections + 1 {
		conn, err := net.Dial("tcp", s.Node.HTTPAddr())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		conns = append(conns, conn)
	}
	ask := func(conn net.Conn, path string) string {
		_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path)
		status := make([]byte, len("HTTP/1.1 200"))
		n, _ := io.ReadFull(conn, status)
		return string(status[:n])
	}
	if over, within := ask(conns[node.MaxWebConnections], "/healthz"), ask(conns[0], "/healthz"); over != "" || within != "HTTP/1.1 200" {
		t.Errorf("past the limit got %q, and within it %q", over, within)
	}
	_, _ = fmt.Fprint(conns[1], "GET /debug/pprof/mutex?seconds=300 HTTP/1.1\r\nHost: localhost\r\n\r\n")
	s.Stop()
	if _, err := io.ReadAll(conns[0]); err != nil {
		t.Errorf("a connection outlived the node: %v", err)
	}
}

func TestReadinessFollowsTheDisk(t *testing.T) {
	fsys := disktest.New(1)
	s := startSite(t, onDisk(fsys))
	s.do("PUB orders :hello")
	s.await("/readyz", "ok\n")
	fsys.SetCapacity(1)
	s.dial("").Ask("PUB orders :" + strings.Repeat("x", 32<<10))
	s.await("/metrics", "\nimago_storage_ok 0")
	if status, _ := s.fetch("", "/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("with a full disk /readyz is %d", status)
	}
	s.await("/api/broker", `"unready":"disk_full`)
	s.await("/healthz", "ok\n")
	fsys.SetCapacity(1 << 30)
	s.await("/readyz", "ok\n")
}

func TestMessagesAreCutOrShownInHex(t *testing.T) {
	type shown struct {
		Text     string
		Hex, Cut bool
		Size     int
	}
	s := startSite(t)
	const key = "a key/with ?&=\"%"
	for i, c := range []struct {
		payload string
		want    shown
	}{
		{"", shown{}},
		{"line\r\n\t<é>", shown{Text: "line\r\n\t<é>", Size: 11}},
		{"a\x00\x1b", shown{Text: "61001b", Hex: true, Size: 3}},
		{strings.Repeat("€", 1<<20), shown{Text: strings.Repeat("€", 16<<10/3), Cut: true, Size: 3 << 20}},
		{strings.Repeat("\x80", 1<<20), shown{Text: strings.Repeat("80", 1<<10), Hex: true, Cut: true, Size: 1 << 20}},
	} {
		s.do(fmt.Sprintf("PUB orders key=%q %d\r\n%s", key, len(c.payload), c.payload))
		for path, index := range map[string]int{fmt.Sprint("messages/0/", i): 0, "find?key=" + url.QueryEscape(key): i} {
			var reply struct{ Messages []struct{ Payload shown } }
			_, body := s.fetch("", "/api/topics/orders/"+path)
			if err := json.Unmarshal([]byte(body), &reply); err != nil || len(reply.Messages) != index+1 || reply.Messages[index].Payload != c.want {
				t.Errorf("message %d through %s: %.300s", i, path, body)
			}
		}
	}
}

func TestHTTPSFollowsTheCertificate(t *testing.T) {
	files := conf.TLS{Cert: filepath.Join(t.TempDir(), "cert.pem"), Key: filepath.Join(t.TempDir(), "key.pem")}
	old := issue(t, files)
	s := startSite(t, imagotest.WithConfig(func(c *conf.Config) { c.TLS = files }))
	serves := func(trust *tls.Config) bool {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
		response, err := client.Get("https://" + s.Node.HTTPAddr() + "/metrics")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	if status, _ := s.fetch("", "/metrics"); status != http.StatusBadRequest || !serves(old) {
		t.Errorf("plain HTTP got %d, and HTTPS is served: %v", status, serves(old))
	}
	renewed := issue(t, files)
	if _, err := s.Node.Reload(t.Context()); err != nil || serves(old) || !serves(renewed) {
		t.Errorf("the certificate is not the new one after a reload: %v", err)
	}
}
