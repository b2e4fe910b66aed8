// Package zktest runs a real ZooKeeper for tests, and a proxy that breaks links. It uses loopback
// only, and imports nothing of imago.
//
// A package shares one [Server], by [Run] in its TestMain, and gives each test its own [Server.Root]. A
// test that stops the server must not run in parallel with others that use it.
package zktest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Tick is the server's tickTime. Sessions expire on a tick, and may last from two ticks to a minute.
const Tick = 100 * time.Millisecond

const settings = `tickTime=%d
maxSessionTimeout=60000
dataDir=%s
clientPortAddress=127.0.0.1
clientPort=%s
maxClientCnxns=0
forceSync=no
preAllocSize=1024
admin.enableServer=false
`

// Server is a ZooKeeper process with a temporary data folder. Only Addr and Root are safe to call
// concurrently.
type Server struct {
	dir, addr string
	ensemble  string // settings that name its peers, if it has any
	process   *os.Process
	exited    chan struct{}
	roots     atomic.Int64
}

// Start runs ZooKeeper and waits until it serves. It uses Debian's zookeeper package, or the class
// path in ZOOKEEPER_CLASSPATH.
func Start() (*Server, error) {
	s, err := newServer()
	if err != nil {
		return nil, err
	}
	if err := s.Restart(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newServer() (s *Server, err error) {
	s = new(Server)
	if s.addr, err = FreeAddr(); err == nil {
		s.dir, err = os.MkdirTemp("", "zktest")
	}
	return s, err
}

// Addr returns the server's address, which restarts do not change.
func (s *Server) Addr() string { return s.addr }

// Root returns a path that no other test has been given.
func (s *Server) Root() string { return fmt.Sprintf("/test/%d", s.roots.Add(1)) }

// Stop kills the process and keeps its data, sessions included.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Kill() // fails only if it has already ended
		<-s.exited
		s.process = nil
	}
}

// Wipe stops the server and erases its data.
func (s *Server) Wipe() error {
	s.Stop()
	return os.RemoveAll(filepath.Join(s.dir, "data"))
}

// Close stops the server and removes its folder.
func (s *Server) Close() error {
	s.Stop()
	return os.RemoveAll(s.dir)
}

// Restart stops the server if it runs, starts it and waits until it serves.
func (s *Server) Restart() error {
	s.Stop()
	_, port, _ := net.SplitHostPort(s.addr)
	file := filepath.Join(s.dir, "zoo.cfg")
	if err := os.WriteFile(file, fmt.Appendf(nil, settings+s.ensemble, Tick.Milliseconds(), filepath.Join(s.dir, "data"), port), 0o600); err != nil {
		return err
	}
	cmd := exec.Command("java", "-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dzookeeper.jmx.log4j.disable=true", "-cp", cmp.Or(os.Getenv("ZOOKEEPER_CLASSPATH"), "/usr/share/java/zookeeper.jar"),
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", file)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &output, &output, dieWithParent()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting ZooKeeper (is the zookeeper package installed?): %w", err)
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // it ends by being killed
		close(exited)
	}()
	for deadline := time.After(time.Minute); s.Mode() == ""; {
		select {
		case <-exited:
			return fmt.Errorf("ZooKeeper ended at once (is the zookeeper package installed?): %s", &output)
		case <-deadline:
			s.Stop()
			return fmt.Errorf("ZooKeeper did not serve within a minute: %s", &output)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// Freeze stops the process, so that its ports take connections and answer nothing, until Stop or Restart.
func (s *Server) Freeze() error { return s.process.Signal(syscall.SIGSTOP) }

// Mode is "standalone", "leader" or "follower", or "" if the server does not serve.
func (s *Server) Mode() string {
	conn, err := net.DialTimeout("tcp", s.addr, time.Second)
	if err != nil {
		return ""
	}
	defer conn.Close()
	// Any failure shows as a missing reply.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	reply, _ := io.ReadAll(conn)
	_, rest, _ := strings.Cut(string(reply), "Mode: ")
	mode, _, _ := strings.Cut(rest, "\n")
	return mode
}
