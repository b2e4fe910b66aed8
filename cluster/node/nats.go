package node

import (
	"context"

	"github.com/imagomq/imago/engine/nats"
)

// openNATS makes the handler that serves NATS clients beside imago's own.
func (n *Node) openNATS(context.Context) error {
	n.nats = nats.New(n.broker)
	n.onShutdown(func(context.Context) error {
		n.nats.Close()
		return nil
	})
	return nil
}

// linkNATS lets the NATS clients of all of a cluster's brokers reach each other. The links outlast a
// handover, so that pulls from other brokers hear of it.
func (n *Node) linkNATS(context.Context) error {
	if n.cluster != nil {
		n.cluster.Mesh(n.nats.Link)
	}
	return nil
}
