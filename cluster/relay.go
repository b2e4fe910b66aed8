package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// Relay implements engine.Cluster. A request from another broker is answered here or refused, and
// never passed on again. So is one for batches, as such a client goes to the right broker itself.
func (c *Cluster) Relay(ctx context.Context, r *engine.Request, local func() error) error {
	if r.Verb == protocol.Peer {
		return c.answerPeer(r)
	}
	if answer := peerVerbs[r.Verb]; answer != nil {
		peer := c.peerSession(r.Session)
		if peer == nil || !r.Session.Trusted() || r.Tag != 0 && r.Verb == protocol.Replica {
			return protocol.Denied.Errorf("%s is for the cluster's own brokers", r.Verb.Name)
		}
		return answer(c, ctx, r, peer)
	}
	if answer := commands[r.Verb]; answer != nil {
		return answer(c, ctx, r)
	}
	if r.Verb.NamesTopic() && len(r.Args) > 0 {
		if err := c.catchUp(ctx, r.TopicName()); err != nil {
			return err
		}
	}
	if relay := relayed[r.Verb]; relay != nil && !r.Session.Trusted() {
		return relay(c.relayOf(r.Session), ctx, r, local)
	}
	return local()
}

var (
	peerVerbs = map[*protocol.Verb]func(*Cluster, context.Context, *engine.Request, *peerSession) error{
		protocol.Replica: (*Cluster).fromReplica,
		protocol.Fetch:   (*Cluster).answerFetch,
		protocol.Locate:  (*Cluster).answerLocate,
	}
	commands = map[*protocol.Verb]func(*Cluster, context.Context, *engine.Request) error{
		protocol.ClusterStatus:   (*Cluster).answerStatus,
		protocol.ClusterHandover: (*Cluster).answerHandover,
		protocol.ClusterRemove:   (*Cluster).answerRemove,
		protocol.ClusterElect:    (*Cluster).answerElect,
		protocol.ClusterRetire:   (*Cluster).answerRetire,
	}
	relayed = map[*protocol.Verb]func(*relay, context.Context, *engine.Request, func() error) error{
		protocol.Get:       (*relay).get,
		protocol.Find:      (*relay).find,
		protocol.TopicInfo: (*relay).topicInfo,
		protocol.TopicList: (*relay).topicList,

		protocol.Pull:  (*relay).pull,
		protocol.Sub:   (*relay).subscribe,
		protocol.Renew: (*relay).renew,
		protocol.Leave: (*relay).leave,

		protocol.GroupList:    (*relay).reportGroups,
		protocol.GroupInfo:    (*relay).reportGroups,
		protocol.GroupSeek:    (*relay).changeGroup,
		protocol.GroupDelete:  (*relay).changeGroup,
		protocol.GroupRedrive: (*relay).changeGroup,
	}
)

// catchUp applies a topic that ZooKeeper has just told of, for a client that is quicker than the catalog.
func (c *Cluster) catchUp(ctx context.Context, name string) error {
	if _, err := c.broker.Topic(name); !errors.Is(err, protocol.NoTopic) {
		return nil
	}
	return c.catalog.sync(ctx, name)
}

// relay passes on one connection's requests. It has links of its own, so a client that is slow to read
// slows only those, and the masters see it leave when it does.
type relay struct {
	cluster *Cluster
	session *engine.Session
	links   links

	mu      sync.Mutex
	members map[groupKey]*relayedMember
}

func (c *Cluster) relayOf(s *engine.Session) *relay {
	if known, ok := c.relays.Load(s); ok {
		return known.(*relay)
	}
	ctx, cancel := context.WithCancel(c.ctx)
	known, raced := c.relays.LoadOrStore(s, &relay{cluster: c, session: s, links: links{cluster: c, ctx: ctx}})
	if raced {
		cancel()
	} else {
		s.OnClose(func() {
			cancel()
			c.relays.Delete(s)
		})
	}
	return known.(*relay)
}

func wantsBatches(r *engine.Request) bool {
	o := r.Operands()
	return o.Choice("format", "text", "batch") == "batch"
}

// appendFrame writes another broker's frame under the client's tag.
func appendFrame(dst []byte, f *protocol.Frame, tag uint64) []byte {
	if f.Verb.Body == protocol.LineBody {
		return append(append(protocol.NewLine(dst, tag, f.Verb), ' '), f.Payload...).End()
	}
	retagged := *f
	retagged.Tag = tag
	return retagged.Append(dst)
}

// pass has another broker answer a request.
func pass(ctx context.Context, r *engine.Request, request protocol.Frame, to *link) error {
	passed := false
	ok, err := to.ask(ctx, request, func(f *protocol.Frame) error {
		passed, r.Out = true, appendFrame(r.Out, f, r.Tag)
		return r.Pace()
	})
	if err != nil && passed {
		return errors.Join(err, errFinal)
	} else if err != nil {
		return err
	}
	r.OK = r.OK.Options(ok.Options)
	return nil
}

// askOnce has a shard's master answer a command.
func (c *Cluster) askOnce(ctx context.Context, r *engine.Request, shard string) error {
	address := c.Brokers()[shard].Master
	if address == "" || r.Session.Trusted() {
		return errNoMaster(shard)
	}
	master := c.newLink(c.ctx, "", address)
	defer master.fail(nil)
	return pass(ctx, r, *r.Frame, master)
}

// read asks a shard's master or, while that is out of reach, a replica: this broker if it is one.
func (y *relay) read(shard string, ask func(*link) error) error {
	c := y.cluster
	master, err := y.links.to(shard)
	if err == nil {
		err = ask(master)
	}
	replicas := c.Brokers()[shard].Replicas
	if shard == c.options.Shard {
		replicas = []string{c.options.Address}
	}
	for _, address := range replicas {
		if !errors.Is(err, protocol.Unavailable) || errors.Is(err, errFinal) {
			break
		}
		replica := c.newLink(y.links.ctx, "", address)
		err = ask(replica)
		replica.fail(nil)
	}
	return err
}

// rows asks a broker for the ROWs of a request.
func rows[T any](ctx context.Context, l *link, request protocol.Frame) (all []T, err error) {
	_, err = l.ask(ctx, request, func(f *protocol.Frame) error {
		var row T
		all = append(all, row)
		return json.Unmarshal(f.Payload, &all[len(all)-1])
	})
	return all, err
}

// withOption returns the request with an option set, or without it if the value is "".
func withOption(f protocol.Frame, name, value string) protocol.Frame {
	f.Options = slices.DeleteFunc(slices.Clone(f.Options), func(o protocol.Option) bool { return o.Is(name) })
	if value != "" {
		f.Options = append(f.Options, protocol.Option{Name: []byte(name), Value: []byte(value)})
	}
	return f
}

func withWait(f *protocol.Frame, wait time.Duration) protocol.Frame {
	if wait <= 0 {
		return withOption(*f, "wait", "")
	}
	return withOption(*f, "wait", protocol.FormatDuration(wait))
}
