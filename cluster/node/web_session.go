package node

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"github.com/imagomq/imago/protocol"
)

// converse sends one request through an ordinary session, logged in as the visitor, and gives read
// the replies as they come. So the console has the protocol's rights and its cluster-wide answers.
func (w *web) converse(v visit, request []byte, read func(*protocol.ReplyReader) error) error {
	frame, _ := (&protocol.Parser{Grammar: protocol.Requests}).Next(request)
	ctx, cancel := context.WithTimeout(v.Context(), webQueryTimeout)
	defer cancel()
	replies, pipe := io.Pipe()
	context.AfterFunc(ctx, func() {
		pipe.CloseWithError(protocol.Unavailable.Errorf("no answer came in %v; narrow the request, or try again", webQueryTimeout))
	})
	result := make(chan error, 1)
	go func() {
		defer cancel()
		result <- read(protocol.NewReplyReader(replies))
	}()

	session := w.node.broker.NewSession(&pipeConn{ctx: ctx, abort: cancel, client: clientAddr(v.Request), pipe: pipe})
	defer session.Close()
	name, password, _ := v.BasicAuth()
	if err := session.Login(ctx, name, password); err != nil {
		pipe.CloseWithError(err)
	} else if !session.Try(frame) {
		session.Flush()
		session.Do(ctx, frame)
	}
	session.Flush()
	return <-result
}

func clientAddr(request *http.Request) net.Addr {
	address, _ := netip.ParseAddrPort(request.RemoteAddr)
	return net.TCPAddrFromAddrPort(address)
}

// pipeConn is the protocol.Conn of a single untagged request, whose replies need no ordering. Its
// reader never waits for the browser, so a write takes only as long as parsing it.
type pipeConn struct {
	ctx    context.Context
	abort  context.CancelFunc
	client net.Addr

	mu   sync.Mutex
	pipe *io.PipeWriter
}

func (c *pipeConn) Reply(parts ...[]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, part := range parts {
		if len(part) > 0 {
			_, _ = c.pipe.Write(part) // output to a broken connection is dropped
		}
	}
}

func (c *pipeConn) Push(parts ...[]byte)          { c.Reply(parts...) }
func (c *pipeConn) Reserve(int) protocol.Slot     { return c }
func (c *pipeConn) Fill(reply []byte)             { c.Reply(reply) }
func (c *pipeConn) Settle() error                 { return c.ctx.Err() }
func (c *pipeConn) WaitForRoom() error            { return c.ctx.Err() }
func (c *pipeConn) Unsent() int                   { return 0 }
func (c *pipeConn) Go(func(context.Context)) bool { return false }
func (c *pipeConn) InputEnded() <-chan struct{}   { return c.ctx.Done() }
func (c *pipeConn) SetGrammar(*protocol.Grammar)  {}
func (c *pipeConn) Finish()                       {}
func (c *pipeConn) Abort()                        { c.abort() }
func (c *pipeConn) RemoteAddr() net.Addr          { return c.client }
