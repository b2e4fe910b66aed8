package node

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/imagomq/imago/cluster"
	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// openMember opens the engine of a broker in a cluster, if the cluster will have it.
func (n *Node) openMember(ctx context.Context, fsys disk.FS, options engine.Options) error {
	c := n.config.Cluster
	address, err := advertised(n.config, n.ListenAddr())
	if err != nil {
		return err
	}
	user, password, _ := strings.Cut(c.ZooKeeperAuth, ":")
	membership := cluster.Options{
		Registry: registry.Options{Servers: c.ZooKeeper, Root: c.Root, SessionTimeout: c.SessionTimeout, User: user, Password: password},
		BrokerID: c.BrokerID, Shard: c.Shard, Address: address,
		MinInSync: c.MinInSync, ReplicaReads: c.ReplicaReads, Secret: c.Secret, Logger: n.logger,
	}
	if n.tls != nil {
		membership.TLS = n.tls.clientConfig
	}
	if n.cluster, err = cluster.Join(ctx, fsys, membership); err != nil {
		return err
	}
	options.Cluster, options.Store.OnDamage, options.Store.KeepDamage = n.cluster, n.cluster.OnDamage, n.cluster.KeepDamage
	err = n.openEngine(fsys, options)
	n.onShutdown(func(context.Context) error {
		n.cluster.Close()
		return nil
	})
	if err != nil {
		return err
	}
	return n.cluster.Attach(n.broker)
}

// advertised is the address that others are given. It is never one that means "all addresses".
func advertised(config conf.Config, bound string) (string, error) {
	if config.Advertise != "" {
		return config.Advertise, nil
	}
	host, _, _ := net.SplitHostPort(config.Listen)
	_, port, _ := net.SplitHostPort(bound)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		var err error
		if host, err = os.Hostname(); err != nil {
			return "", fmt.Errorf("%w; set advertise", err)
		}
	}
	return net.JoinHostPort(host, port), nil
}

func (n *Node) startMember(ctx context.Context) error {
	if n.cluster == nil {
		return nil
	}
	if err := n.cluster.Start(ctx); err != nil {
		return err
	}
	return n.createMissingTopics(ctx) // before a client can, with the settings of "*"
}

func (n *Node) settleMember(ctx context.Context) error {
	if n.cluster == nil {
		return nil
	}
	if err := n.cluster.Settle(ctx); err != nil {
		return err
	}
	n.onShutdown(func(ctx context.Context) error {
		n.cluster.StepDown(ctx)
		return nil
	})
	return nil
}

// createMissingTopics is what a start does with the topics of the file in a cluster. ZooKeeper's
// settings stand, or a broker with an old file would undo a change each time that it restarted.
func (n *Node) createMissingTopics(ctx context.Context) error {
	for _, topic := range n.config.Topics {
		if topic.Name == conf.AnyTopic {
			continue
		}
		_, _, err := n.broker.ChangeTopic(ctx, topic.Name, func(definition *protocol.Topic) error {
			if definition.ID == 0 {
				definition.Settings = topic.Settings
			} else if definition.Settings != topic.Settings {
				n.logger.Warn("ZooKeeper has other settings for a topic than the file, and they stand; `imago reload` gives the file's to all brokers", "topic", topic.Name)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("topics: %s: %w", topic.Name, err)
		}
	}
	return nil
}

// Cluster is the node's place in its cluster, or nil if it is standalone.
func (n *Node) Cluster() *cluster.Cluster { return n.cluster }
