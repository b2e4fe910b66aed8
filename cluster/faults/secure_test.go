package faults

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/protocol"
)

func TestRightsHoldOnForwardedRequestsAndAWrongSecretIsRefused(t *testing.T) {
	c := newCluster(t, never)
	certificate := credentials.NewCertificate()
	path, trust, hash := certificate.File(t), certificate.Client(), credentials.Hash("word")
	sections := fmt.Sprintf(`
tls: {cert: %[1]s, key: %[1]s, ca: %[1]s}
users:
  - {name: operator, password_hash: %[2]q, publish: ["*"], consume: ["*"], admin: ["*"]}
  - {name: shop, password_hash: %[2]q, publish: [t]}
  - {name: billing, password_hash: %[2]q, consume: [t]}`, path, hash)
	c.settings = "  secret: the-secret-of-this-cluster" + sections
	c.login = []imago.Option{imago.WithTLS(trust), imago.WithUser("operator", "word")}
	one, replica := c.add("a"), c.add("a")
	newTraffic(c, 1)
	fill(c, "private", 0, 1)
	_, err := c.client(one).NewConsumer(t.Context(), "private", "hidden", imago.ConsumerConfig{})
	must(t, err)

	as := func(user string) func(request string, want error) *imago.Reply {
		client, err := imago.Dial(t.Context(), replica.Addr, imago.WithTLS(trust), imago.WithUser(user, "word"))
		must(t, err)
		t.Cleanup(client.Close)
		return func(request string, want error) *imago.Reply {
			t.Helper()
			reply, err := client.Do(t.Context(), parseRequest(request))
			if !errors.Is(err, want) {
				t.Fatalf("%s as %s: got %v, want %v", request, user, err, want)
			}
			return reply
		}
	}
	shop, billing := as("shop"), as("billing")
	billing("PULL t g", nil)
	shop("PUB t", nil)
	for _, request := range []string{"PUB private", "GET t 0 0", "PULL t g", "SUB t g", "ACK t g 0 0"} {
		shop(request, protocol.Denied)
	}
	for _, request := range []string{"PUB t", "GET private 0 0", "PULL private hidden", "GROUP_INFO private hidden", "GROUP_DELETE t g", "CLUSTER_HANDOVER a", "FETCH 00 0"} {
		billing(request, protocol.Denied)
	}
	for _, request := range []string{"GET t 0 0", "PULL t g", "TOPIC_LIST", "GROUP_LIST"} {
		if reply := billing(request, nil); len(reply.Frames)+len(reply.Rows) != 1 {
			t.Errorf("%s gave %d messages and the rows %s", request, len(reply.Frames), reply.Rows)
		}
	}
	billing("ACK t g 0 0", nil)
	c.awaitIdentical(c.brokers, false)

	// It is given a short session so that its start does not wait long to be in sync.
	c.settings, c.session = "  secret: the-secret-of-another-cluster"+sections, quick
	stranger := c.launch("a")
	await.Until(t, "it is told why", func() bool { return strings.Contains(stranger.Log(), "cluster.secret differs") })
	if one.sees(stranger).InSync || len(stranger.logs()) > 0 {
		t.Error("the broker with a wrong secret was sent messages")
	}
}

// parseRequest takes a verb, with _ for a space, and its arguments.
func parseRequest(text string) imago.Request {
	words := strings.Fields(text)
	request := imago.Request{Args: words[1:]}
	for _, verb := range []*protocol.Verb{
		protocol.Pub, protocol.Get, protocol.Pull, protocol.Sub, protocol.Ack, protocol.Fetch,
		protocol.GroupInfo, protocol.GroupDelete, protocol.GroupList, protocol.TopicList, protocol.ClusterHandover,
	} {
		if verb.Name == strings.ReplaceAll(words[0], "_", " ") {
			request.Verb = verb
		}
	}
	return request
}
