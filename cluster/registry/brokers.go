package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/imagomq/imago/cluster/shard"
)

// Broker is a running broker.
type Broker struct {
	shard.Member
	Shard   string `json:"shard"`
	Address string `json:"address"` // as advertised
}

// ErrClash marks a broker id or address that another live broker has.
var ErrClash = errors.New("another broker is registered")

// claim is a broker's wish to be registered. The record's token tells its nodes from all others.
type claim struct {
	Broker
	record
	granted bool // it has been registered; touched only by run
}

// Register announces a broker, and keeps it announced until Close; call it once. A node left by the
// same data folder is replaced at once. One left by another folder may be a dead broker's, so it is
// given two session timeouts to expire before Register fails with ErrClash.
func (r *Registry) Register(ctx context.Context, broker Broker) error {
	c := &claim{Broker: broker, record: encode(broker)}
	r.claim.Store(c)
	nudge(r.claimed)
	held := func() bool { return r.view.holds == c }
	err := r.await(ctx, func() bool { return held() || r.view.clash != nil })
	if err == nil {
		// ZooKeeper expires sessions on a tick, which is at most half the timeout that it grants.
		grace, cancel := context.WithTimeout(ctx, 2*r.options.SessionTimeout+time.Second)
		defer cancel()
		if err = r.await(grace, held); err != nil {
			err = cmp.Or(r.view.Err(), err)
		}
	}
	if err != nil {
		r.claim.Store(nil)
	}
	return err
}

func (f *follower) readBrokers() error {
	c := f.claim.Load()
	var clash error
	var names []string
	var watch <-chan zk.Event
	// The claim is pressed after the watch is set, so that no rival's departure is missed, and before
	// the brokers are listed, so that the list has this one.
	_, _, watch, err := f.s.ChildrenW(f.s.root + brokersPath)
	if err == nil && c != nil {
		if err = c.press(f.s); errors.Is(err, ErrClash) {
			c, clash, err = nil, err, nil
		}
	}
	if err == nil {
		names, _, err = f.s.Children(f.s.root + brokersPath)
	}
	if err != nil {
		return err
	}
	var brokers []Broker
	for _, name := range names {
		e, stat, err := read[Broker](f.s, brokersPath+"/"+name)
		if err != nil {
			return err
		} else if stat != nil {
			brokers = append(brokers, e.Value)
		}
	}
	slices.SortFunc(brokers, func(a, b Broker) int { return cmp.Compare(a.Broker, b.Broker) })
	f.brokers = watch
	v := f.view
	v.update(func() { v.brokers, v.holds, v.clash = brokers, c, clash })
	return nil
}

// press makes the claim's two nodes this session's. Old ones go in the same transaction, so that no
// other broker sees a gap and calls an election.
func (c *claim) press(s *session) error {
	for {
		var ops []any
		for _, key := range c.paths() {
			e, stat, err := read[Broker](s, key)
			switch {
			case err != nil:
				return err
			case stat == nil:
			case stat.EphemeralOwner == s.SessionID():
				continue
			// Once registered, a broker that finds its storage id in other hands has a running copy.
			case e.Write == c.token, e.Value.Member == c.Member && !c.granted:
				ops = append(ops, &zk.DeleteRequest{Path: s.root + key, Version: stat.Version})
			default:
				return fmt.Errorf("%w as broker %d at %s, and this is broker %d at %s; give each its own cluster.broker_id, advertised address and data folder",
					ErrClash, e.Value.Broker, e.Value.Address, c.Member.Broker, c.Address)
			}
			ops = append(ops, s.create(key, c.data, zk.FlagEphemeral))
		}
		if len(ops) == 0 {
			c.granted = true
			return nil
		}
		if _, err := s.Multi(ops...); err != nil && !conflicted(err) {
			return err
		} else if err != nil && !pause(s.ctx) {
			return zk.ErrClosing
		}
	}
}

func (c *claim) paths() []string {
	return []string{
		brokersPath + "/" + strconv.Itoa(c.Member.Broker),
		addressesPath + "/" + url.PathEscape(strings.ToLower(c.Address)),
	}
}
