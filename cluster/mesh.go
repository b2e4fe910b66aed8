package cluster

import (
	"context"
	"io"
)

// Carrier uses a connection that another broker trusts, until that fails or ctx ends, and closes it.
// Brokers are named by their advertised addresses.
type Carrier func(ctx context.Context, self, peer string, conn io.ReadWriteCloser) error

// Mesh keeps a carrier running to every other registered broker, until Close.
func (c *Cluster) Mesh(carry Carrier) { c.spawn(func() { c.runMesh(c.ctx, carry) }) }

func (c *Cluster) runMesh(ctx context.Context, carry Carrier) {
	for running := map[string]context.CancelFunc{}; ctx.Err() == nil; {
		changed, next := c.viewChanged.Next(), map[string]context.CancelFunc{}
		for _, broker := range c.view.Brokers() {
			address := broker.Address
			if stop := running[address]; stop != nil {
				next[address] = stop
			} else if address != c.options.Address && next[address] == nil {
				linked, stop := context.WithCancel(ctx)
				next[address] = stop
				c.spawn(func() { c.keepCarrying(linked, address, carry) })
			}
		}
		for address, stop := range running {
			if next[address] == nil {
				stop()
			}
		}
		running = next
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (c *Cluster) keepCarrying(ctx context.Context, address string, carry Carrier) {
	for failures := 0; ctx.Err() == nil; failures++ {
		p, err := c.dial(ctx, address)
		if err == nil {
			failures, err = 0, carry(ctx, c.options.Address, address, peerConn{p})
		}
		c.logger.Debug("a link to another broker is down", "broker", address, "error", err)
		pause(ctx, retryAfter(failures))
	}
}

// peerConn is a peer as a stream of bytes.
type peerConn struct{ *peer }

func (p peerConn) Write(data []byte) (int, error) { return p.conn.Write(data) }

func (p peerConn) Close() error {
	p.close()
	return nil
}
