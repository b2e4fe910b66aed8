package main

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/imagomq/imago/protocol"
)

const (
	topic = "bench"
	// window is the most messages that any system has in flight in a bulk publish. A peer that is
	// faster with fewer has fewer.
	window = 1 << 16
)

// families are the names that -systems takes.
var families = []string{"imago", "jetstream", "redis"}

// system is a server with its settings, and a way to use it.
type system struct {
	name, family string
	// start runs the server's processes and creates the topic, which the peers do not partition.
	start   func(r *run, partitions int) (*servers, error)
	connect func(ctx context.Context, s *servers) (conn, error)
}

// servers are the running processes of a system. The first is the topic's master.
type servers struct {
	nodes       []*process
	authority   *x509.CertPool // if they use TLS
	windowBytes int            // holds imago's producers to the window; 0 leaves their default
}

// putFirst reports whether it found the node.
func (s *servers) putFirst(addr string) bool {
	i := slices.Index(s.addrs(), addr)
	if i >= 0 {
		s.nodes[0], s.nodes[i] = s.nodes[i], s.nodes[0]
	}
	return i >= 0
}

func (s *servers) addrs() (addrs []string) {
	for _, node := range s.nodes {
		addrs = append(addrs, node.addr)
	}
	return addrs
}

type (
	// feed gives messages, each valid until the next, and then nil.
	feed = func() *protocol.Message
	// sink takes a partition's next payload, which it must not keep.
	sink = func(partition int, payload []byte) error
)

// conn is one client of a system.
type conn interface {
	// publish waits for the message's ack. It is safe for concurrent use.
	publish(ctx context.Context, m *protocol.Message) error
	// bulk publishes as fast as it can, and waits for every ack. It opens a feed for each of its goroutines.
	bulk(ctx context.Context, open func() feed) error
	// read gives all that the topic holds.
	read(ctx context.Context, each sink) error
	close()
}

// member is a conn that can consume in a group.
type member interface {
	// consume gives a new group's first count messages, and waits until their acks are taken.
	consume(ctx context.Context, g group, count int, each sink) error
}

type group struct {
	name   string
	shared bool // each message is acknowledged, not each run of them
}

// errEnough ends a reading that has had all its messages.
var errEnough = errors.New("enough messages")

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}
