package registry

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"go.uber.org/goleak"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/cluster/zktest"
	"github.com/imagomq/imago/protocol"
)

var server *zktest.Server

func TestMain(m *testing.M) {
	code := zktest.Run(m, &server)
	if err := goleak.Find(); err != nil || code != 0 {
		log.Fatal("exit code ", code, ": ", err)
	}
}

func options() Options {
	return Options{Servers: []string{server.Addr()}, Root: server.Root(), SessionTimeout: 20 * time.Second, Logger: slog.New(slog.DiscardHandler)}
}

func brief(o Options) Options {
	o.SessionTimeout = time.Second
	return o
}

func proxied(t *testing.T, o Options) (Options, *zktest.Proxy) {
	p := zktest.NewProxy(t, server.Addr())
	o.Servers = []string{p.Addr()}
	return o, p
}

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func open(t *testing.T, o Options) *Registry {
	t.Helper()
	r, err := Open(within(t), o)
	expect(t, err, nil)
	t.Cleanup(r.Close)
	return r
}

func expect(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// until waits on the view's own signal, and so tests that too.
func until(t *testing.T, r *Registry, done func(*View) bool) {
	t.Helper()
	for ctx := within(t); !done(r.View()); {
		select {
		case <-r.View().Changed():
		case <-ctx.Done():
			t.Fatalf("the view did not get there; its error is %v", r.View().Err())
		}
	}
}

func broker(id int, storage uint64, address string) Broker {
	return Broker{shard.Member{Broker: id, Storage: storage}, "a", address}
}

func topic(name string, id protocol.TopicID) protocol.Topic {
	return protocol.Topic{Name: name, ID: id, Settings: protocol.DefaultTopicSettings(), Shards: []string{"a", "b", "a"}, Keyed: []int{0, 1}}
}

func hasTopics(names ...string) func(*View) bool {
	return func(v *View) bool { return slices.Equal(v.TopicNames(), names) }
}

func hasBrokers(brokers ...Broker) func(*View) bool {
	return func(v *View) bool { return slices.Equal(v.Brokers(), brokers) }
}

func TestRootsAreApart(t *testing.T) {
	t.Parallel()
	o := options()
	a, b := open(t, options()), open(t, o)
	for _, r := range []*Registry{a, b} {
		expect(t, r.Register(within(t), broker(1, 1, "h:1")), nil)
		expect(t, r.CreateTopic(within(t), topic("t", 1)), nil)
	}
	o.ClusterID = a.View().ClusterID()
	_, err := Open(within(t), o)
	expect(t, err, errOtherCluster)
	o.Root = server.Root()
	_, err = Open(within(t), o)
	expect(t, err, errOtherCluster)
}

func TestTopicsAndGroups(t *testing.T) {
	t.Parallel()
	o, ctx, key := options(), within(t), GroupKey{1, "g"}
	r, other := open(t, o), open(t, o)
	expect(t, r.CreateTopic(ctx, topic("t", 1)), nil)
	expect(t, other.CreateTopic(ctx, topic("t", 2)), protocol.Conflict)
	first, _ := other.View().Topic("t")
	equal(t, first, Topic{topic("t", 1), 1})
	expect(t, r.UpdateTopic(ctx, first), nil)
	expect(t, r.UpdateTopic(ctx, first), protocol.Conflict)
	for i, who := range []*Registry{r, other} {
		stored, created, err := who.CreateGroup(ctx, key, []byte{0xff, byte(i)})
		expect(t, err, nil)
		equal(t, stored, []byte{0xff, 0})
		equal(t, created, i == 0)
	}
	equal(t, other.View().TakeChanges(), Changes{map[string]bool{}, map[string]bool{"t": true}, map[GroupKey]bool{key: true}})
	equal(t, open(t, o).View().GroupNames(1), []string{"g"})
	expect(t, r.DeleteGroup(ctx, key), nil)
	expect(t, r.DeleteGroup(ctx, key), protocol.NoGroup)

	expect(t, r.DeleteTopic(ctx, "t", 1), nil)
	expect(t, r.CreateTopic(ctx, topic("t", 1)), protocol.Conflict)
	expect(t, r.CreateTopic(ctx, topic("t", 3)), nil)
	expect(t, r.UpdateTopic(ctx, first), protocol.Conflict)
	expect(t, r.DeleteTopic(ctx, "t", 1), protocol.Conflict)
	_, _, err := r.CreateGroup(ctx, key, nil)
	expect(t, err, protocol.NoTopic)
	for id, want := range map[protocol.TopicID]bool{1: true, 2: false, 3: false} {
		deleted, err := other.WasDeleted(ctx, id)
		expect(t, err, nil)
		equal(t, deleted, want)
	}
	expect(t, r.CreateTopic(ctx, topic("../t", 4)), protocol.BadName)
}

func TestTheLargestTopicFits(t *testing.T) {
	t.Parallel()
	r, long := open(t, options()), strings.Repeat("n", 190)
	big := protocol.Topic{Name: long + strings.Repeat("."+long+".dead", 3), ID: 1}
	for partition := range protocol.MaxPartitions {
		big.Shards, big.Keyed = append(big.Shards, fmt.Sprint(long, partition%1000)), append(big.Keyed, partition)
	}
	expect(t, r.CreateTopic(within(t), big), nil)
	stored, _ := r.View().Topic(big.Name)
	equal(t, stored.Topic, big)
	_, _, err := r.CreateGroup(within(t), GroupKey{1, "g"}, make([]byte, MaxRecord))
	expect(t, err, protocol.TooLarge)
}

func TestClashes(t *testing.T) {
	t.Parallel()
	o := options()
	expect(t, open(t, o).Register(within(t), broker(1, 1, "h:1")), nil)
	for name, rival := range map[string]Broker{"id": broker(1, 2, "h:2"), "address": broker(2, 2, "H:1")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t, brief(o))
			expect(t, r.Register(within(t), rival), ErrClash)
			equal(t, r.View().Brokers(), []Broker{broker(1, 1, "h:1")})
		})
	}
}

func TestAFormerSelfIsReplacedAndDoesNotFightBack(t *testing.T) {
	t.Parallel()
	o := options()
	old, restarted := open(t, o), open(t, o)
	expect(t, old.Register(within(t), broker(1, 1, "h:1")), nil)
	expect(t, restarted.Register(within(t), broker(1, 1, "h:2")), nil)
	until(t, old, func(v *View) bool { return errors.Is(v.Err(), ErrClash) })
	old.Close()
	equal(t, open(t, o).View().Brokers(), []Broker{broker(1, 1, "h:2")})
}

func TestAWipedBrokerWaitsOutItsOldNode(t *testing.T) {
	t.Parallel()
	o := options()
	far, link := proxied(t, brief(o))
	expect(t, open(t, far).Register(within(t), broker(1, 1, "h:1")), nil)
	link.Cut()
	expect(t, open(t, o).Register(within(t), broker(1, 2, "h:1")), nil)
}

func TestExpiry(t *testing.T) {
	t.Parallel()
	o, self := options(), broker(1, 1, "h:1")
	far, link := proxied(t, brief(o))
	r, other := open(t, far), open(t, o)
	expect(t, r.Register(within(t), self), nil)
	expect(t, r.CreateTopic(within(t), topic("old", 1)), nil)
	until(t, other, hasBrokers(self))
	link.Stall()
	until(t, other, hasBrokers())
	expect(t, other.DeleteTopic(within(t), "old", 1), nil)
	link.Heal()
	until(t, other, hasBrokers(self))
	until(t, r, hasTopics())
	expect(t, other.CreateTopic(within(t), topic("new", 2)), nil)
	until(t, r, hasTopics("new"))
}

func TestFallingBehindTheKeptChanges(t *testing.T) {
	t.Parallel()
	o, ctx := options(), within(t)
	far, link := proxied(t, o)
	r, other := open(t, far), open(t, o)
	link.Stall()
	names := make([]string, keptChanges+10)
	for i := range names {
		names[i] = fmt.Sprintf("s%04d", i)
	}
	expect(t, inParallel(names, func(name string) error {
		_, err := other.SwapShard(ctx, name, shard.Node{ID: 1})
		return err
	}), nil)
	kept, _, err := other.session.Load().Children(o.Root + changesPath)
	expect(t, err, nil)
	equal(t, len(kept), keptChanges)
	link.Heal()
	until(t, r, func(v *View) bool { return slices.Equal(v.ShardNames(), names) })
}

func TestOutcomes(t *testing.T) {
	t.Parallel()
	for overwrites, want := range []shard.Outcome{shard.Written, shard.Unknown} {
		o, ctx, node := options(), within(t), shard.Found(1, shard.Member{Broker: 1, Storage: 1})
		far, link := proxied(t, o)
		r, other := open(t, far), open(t, o)
		link.StallReplies()
		outcome := make(chan shard.Outcome)
		go func() {
			got, _ := r.SwapShard(ctx, "a", node)
			outcome <- got
		}()
		until(t, other, func(v *View) bool { return v.Shard("a").Version == 1 })
		link.Cut()
		for range overwrites {
			got, _ := other.SwapShard(ctx, "a", other.View().Shard("a"))
			equal(t, got, shard.Written)
		}
		link.Heal()
		equal(t, <-outcome, want)
		got, err := r.SwapShard(ctx, "a", node)
		expect(t, err, nil)
		equal(t, got, shard.Lost)

		link.Stall()
		short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		got, err = r.SwapShard(short, "a", r.View().Shard("a"))
		cancel()
		expect(t, err, protocol.Unavailable)
		equal(t, got, shard.Unknown)
		link.Heal()
	}
}

func TestDigestACLs(t *testing.T) {
	t.Parallel()
	o := options()
	o.User, o.Password = "imago", "right"
	far, link := proxied(t, o)
	r := open(t, far)
	link.Cut()
	link.Heal()
	expect(t, r.CreateTopic(within(t), topic("t", 1)), nil)
	acl, _, err := r.session.Load().GetACL(o.Root + topicsPath + "/t")
	expect(t, err, nil)
	equal(t, acl, zk.DigestACL(zk.PermAll, o.User, o.Password))
	for _, o.User = range []string{"imago", ""} {
		o.Password = "wrong"
		_, err := Open(within(t), o)
		expect(t, err, protocol.Denied)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	o := options()
	s := open(t, o).session.Load()
	_, err := s.Multi(s.create(topicsPath+"/t", []byte(`{"value":[],"format":2}`), 0))
	expect(t, err, nil)
	if _, err = Open(within(t), o); !errors.Is(err, errFormat) || !strings.Contains(err.Error(), "/topics/t has format 2") {
		t.Fatal(err)
	}
}

func TestZooKeeperRestartsAndIsWiped(t *testing.T) {
	o, self := brief(options()), broker(1, 1, "h:1")
	o.Servers[0] = strings.Replace(o.Servers[0], "127.0.0.1", "localhost", 1)
	r := open(t, o)
	expect(t, r.Register(within(t), self), nil)
	expect(t, server.Restart(), nil)
	other := open(t, o)
	expect(t, other.CreateTopic(within(t), topic("t", 1)), nil)
	until(t, r, hasTopics("t"))
	until(t, other, hasBrokers(self))

	expect(t, errors.Join(server.Wipe(), server.Restart()), nil)
	until(t, r, func(v *View) bool { return errors.Is(v.Err(), errOtherCluster) })
	equal(t, r.View().TopicNames(), []string{"t"})
	expect(t, r.DeleteTopic(within(t), "t", 1), errOtherCluster)
}

func FuzzTopicRecord(f *testing.F) {
	f.Add(encode(packTopic(topic("t", 1))).data)
	f.Add([]byte(`{"format":1,"value":{"placement":[3]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := decode[storedTopic]("/t", data)
		if err == nil {
			_, err = e.Value.unpack()
		}
		if err != nil {
			expect(t, err, errFormat)
		}
	})
}

func TestCloseUnregistersAtOnce(t *testing.T) {
	t.Parallel()
	o := options()
	r := open(t, o)
	expect(t, r.Register(within(t), broker(1, 1, "h:1")), nil)
	r.Close()
	expect(t, open(t, brief(o)).Register(within(t), broker(1, 2, "h:1")), nil)
}

func TestASessionOutlivesAServerThatAnswersNothing(t *testing.T) {
	t.Parallel()
	o, sound := proxied(t, options())
	o.SessionTimeout = 6 * time.Second
	frozen := zktest.NewProxy(t, server.Addr())
	frozen.Stall()
	o.Servers = append(o.Servers, frozen.Addr())
	r := open(t, o)
	before := r.session.Load()

	sound.Cut() // so that the frozen server is tried next
	sound.Heal()
	_, err := r.WasDeleted(within(t), 1)
	expect(t, err, nil)
	if r.session.Load() != before {
		t.Fatal("the session was lost")
	}
}
