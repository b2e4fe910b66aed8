// Package telnet lets a test talk to a broker as a person would, and check the conversation against a
// transcript.
//
// It imports nothing of imago.
package telnet

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// patience is far beyond any honest wait, so that a test fails rather than hangs.
const patience = 60 * time.Second

// Conn is a connection that fails its test on any error.
type Conn struct {
	*net.TCPConn
	// Greeting is the INFO line.
	Greeting string

	t  testing.TB
	in *bufio.Reader
}

// Dial connects and reads the greeting. The connection closes when the test ends.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	c := &Conn{TCPConn: conn.(*net.TCPConn), t: t, in: bufio.NewReader(conn)}
	c.Greeting = c.Line()
	return c
}

// Send writes text as it is.
func (c *Conn) Send(text string) {
	c.t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		c.t.Fatal(err)
	}
}

// Line reads a line, without its CRLF.
func (c *Conn) Line() string {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(patience))
	line, err := c.in.ReadString('\n')
	if err != nil {
		c.t.Fatalf("reading a line, got %q: %v", line, err)
	}
	return strings.TrimSuffix(line, "\r\n")
}

// Ask sends one request, and returns the lines of its reply.
func (c *Conn) Ask(request string) (lines []string) {
	c.t.Helper()
	c.Send(request + "\r\n")
	for {
		line := c.Line()
		if lines = append(lines, line); strings.HasPrefix(line, "+OK") || strings.HasPrefix(line, "-ERR") || line == "PONG" {
			return lines
		}
	}
}

// Rest reads until the broker closes the connection.
func (c *Conn) Rest() string {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(patience))
	rest, err := io.ReadAll(c.in)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the connection stayed open after %q", rest)
	}
	return string(rest)
}

// Play follows a transcript. A line that begins with "> " is sent, in one write with those right
// after it; any other is expected, with ... standing for any text. Indentation and blank lines are
// ignored.
func (c *Conn) Play(transcript string) {
	c.t.Helper()
	unsent := ""
	for line := range strings.Lines(transcript) {
		line = strings.TrimLeft(strings.TrimSuffix(line, "\n"), " \t")
		if text, ok := strings.CutPrefix(line, "> "); ok {
			unsent += text + "\r\n"
		} else if line != "" {
			c.Send(unsent)
			unsent = ""
			c.Expect(line)
		}
	}
	c.Send(unsent)
}

// Expect reads a line that must match, with ... standing for any text.
func (c *Conn) Expect(want string) {
	c.t.Helper()
	pattern := "(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*") + "$"
	if got := c.Line(); !regexp.MustCompile(pattern).MatchString(got) {
		c.t.Fatalf("got  %s\nwant %s", got, want)
	}
}
