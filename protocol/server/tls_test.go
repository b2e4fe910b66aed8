package server

import (
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

func greetingOptions(limits Limits) Options {
	return Options{Limits: limits, TLS: serverTLS, TLSGreeting: func() []byte { return []byte("INFO plain\r\n") }}
}

func TestClientThatWaitsIsGreetedOnce(t *testing.T) {
	t.Parallel()
	c := serve(t, listen(t), greetingOptions(Limits{})).dial()
	c.expect("INFO plain")
	c.startTLS()
	c.send("PING\n")
	c.expect("PONG")
}

func TestClientThatSpeaksFirstIsGreetedInsideTLS(t *testing.T) {
	t.Parallel()
	f := serve(t, listen(t), greetingOptions(Limits{}))
	// On a busy machine a ClientHello can come late, and such a client has to connect again.
	await.Until(t, "a handshake succeeds", func() bool {
		c := f.dial()
		c.startTLS()
		greeting, _ := c.in.ReadString('\n')
		return greeting == "INFO {}\r\n"
	})
}

func TestPlainTextIsDenied(t *testing.T) {
	t.Parallel()
	greeted := serve(t, listen(t), greetingOptions(Limits{})).dial()
	greeted.expect("INFO plain")
	for _, c := range []*client{greeted, serve(t, listen(t), Options{TLS: serverTLS}).dial()} {
		c.send("AUTH ann secret\r\n")
		c.expectError(protocol.Denied, "TLS")
		c.expectEnd()
	}
}

func TestHandshakeTimesOut(t *testing.T) {
	t.Parallel()
	f := serve(t, listen(t), Options{TLS: serverTLS, Limits: Limits{RequestTimeout: 10 * time.Millisecond}})
	f.dial().expectEnd()
}

func TestDrainEndsHandshakes(t *testing.T) {
	t.Parallel()
	f := serve(t, listen(t), greetingOptions(Limits{RequestTimeout: time.Hour}))
	c := f.dial()
	c.expect("INFO plain")
	check(t, f.server.Shutdown(t.Context()))
	c.expectEnd()
}
