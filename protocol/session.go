package protocol

import (
	"context"
	"net"
)

// Handler answers the clients of a server.
type Handler interface {
	// Open starts the session of a new connection and greets the client. It must not wait.
	Open(conn Conn) Session
}

// Session answers one connection's requests. The server never makes two of these calls at once.
type Session interface {
	// Try handles the request if that takes no waiting, and otherwise does nothing and returns
	// false. It may run on an event loop. The frame is valid only during the call. Refused
	// requests come here too; after a fatal one the server closes the connection.
	Try(request *Frame) bool
	// Do handles a request that Try declined. It runs off the event loops, and no later request is
	// handled until it returns. The frame is the session's to keep. The context ends when the
	// connection breaks or the server drains; the request is then answered at once.
	Do(ctx context.Context, request *Frame)
	// Flush marks the end of the requests that arrived together. It also precedes Do, any wait for
	// room, and Close. It must not wait.
	Flush()
	// Close is called once, last, after every function given to Conn.Go has returned. It may wait.
	Close()
}

// Conn is a session's side of a connection. Its methods are safe for concurrent use, and only those
// that say so wait. Bytes given to it are written or copied before the call returns, the parts of
// one call stay together, and output to a broken connection is dropped.
type Conn interface {
	// Reply sends bytes after all earlier replies and reserved slots. The replies to requests that
	// arrived together leave in one write.
	Reply(parts ...[]byte)
	// Reserve keeps a place in the order of replies. Until it is filled, weight counts towards the
	// connection's bound, past which no more requests are read.
	Reserve(weight int) Slot
	// Push sends bytes now, ahead of any reply that is behind an unfilled slot.
	Push(parts ...[]byte)

	// Settle waits until every reserved slot is filled. It fails if the connection breaks.
	Settle() error
	// WaitForRoom waits until the unsent output is under the connection's bound. Whatever sends
	// without being asked, or sends much, calls it between sends. It fails if the connection breaks.
	WaitForRoom() error
	// Unsent is the number of bytes that the client has not yet taken.
	Unsent() int

	// Go runs work beside later requests, with a context like that of Session.Do. A connection that
	// ends in good order waits for it. Go returns false, and runs nothing, if MaxTagged are running
	// or the connection is over.
	Go(work func(ctx context.Context)) bool
	// InputEnded is closed once the client can send nothing more: it has closed or half-closed, or
	// the connection is finishing, draining or broken.
	InputEnded() <-chan struct{}

	// SetGrammar changes how later requests are parsed. Only Try and Do may call it.
	SetGrammar(g *Grammar)
	// Finish reads no more requests, and closes once all that were handled are answered.
	Finish()
	// Abort closes now.
	Abort()
	// RemoteAddr is the client's address.
	RemoteAddr() net.Addr
}

// Slot is a place in the order of replies. It is filled exactly once, from any goroutine.
type Slot interface {
	Fill(reply []byte)
}
