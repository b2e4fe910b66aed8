package process

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience is how long a broker may take to start or to stop.
const patience = 2 * time.Minute

// Options say how to run a broker. The zero value is a standalone one on a free loopback port.
type Options struct {
	Config string   // the text of a YAML configuration; its listen, http and data are overridden
	HTTP   bool     // serve HTTP too, on a free loopback port
	Args   []string // more flags for imago serve
	Env    []string // more variables, as NAME=value
}

// Broker is an imago serve process. Its methods are for the test's own goroutine.
type Broker struct {
	Addr       string // the same after a restart
	HTTPAddr   string // likewise, or "off"
	Data       string // the data folder
	ConfigPath string // may be rewritten before a reload or a restart

	t       testing.TB
	options Options
	logPath string
	cmd     *exec.Cmd
	exited  chan struct{}
	exit    error // set once exited is closed
}

// Start returns once the broker is ready. When the test ends the broker is killed, and if the test
// failed its log is shown.
func Start(t testing.TB, options Options) *Broker {
	t.Helper()
	folder := t.TempDir()
	b := &Broker{
		Addr: "127.0.0.1:0", HTTPAddr: "off",
		Data: filepath.Join(folder, "data"), ConfigPath: filepath.Join(folder, "imago.yaml"),
		t: t, options: options, logPath: filepath.Join(folder, "log"),
	}
	if options.HTTP {
		b.HTTPAddr = b.Addr
	}
	b.must(os.WriteFile(b.ConfigPath, []byte(options.Config), 0o600))
	t.Cleanup(func() {
		if b.Kill(); t.Failed() {
			t.Logf("the log of the broker at %s:\n%s", b.Addr, b.Log())
		}
	})
	b.Restart()
	return b
}

// Restart kills the broker if it is running, and starts it on the same addresses and data.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Kill()
	log, err := os.OpenFile(b.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	b.must(err)
	defer log.Close()
	output, input, err := os.Pipe()
	b.must(err)
	defer output.Close()

	args := []string{"serve", "--config", b.ConfigPath, "--data", b.Data, "--listen", b.Addr, "--http", b.HTTPAddr}
	cmd := b.Command(append(args, b.options.Args...)...)
	cmd.Env = append(cmd.Env, b.options.Env...)
	cmd.Stdout, cmd.Stderr = input, log
	b.must(cmp.Or(cmd.Start(), input.Close()))
	b.cmd, b.exited = cmd, make(chan struct{})
	go func() {
		b.exit = cmd.Wait()
		close(b.exited)
	}()

	b.must(output.SetReadDeadline(time.Now().Add(patience)))
	line, err := bufio.NewReader(output).ReadString('\n')
	if _, bad := fmt.Sscanf(line, "imago ready listen=%s http=%s", &b.Addr, &b.HTTPAddr); bad != nil {
		b.t.Fatalf("the broker printed %q instead of its ready line: %v", line, cmp.Or(err, bad))
	}
}

// Command prepares an imago command that talks to this broker, whatever IMAGO_* variables the test has.
func (b *Broker) Command(args ...string) *exec.Cmd {
	b.t.Helper()
	cmd := exec.Command(Binary(b.t), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "IMAGO_") })
	cmd.Env = append(cmd.Env, "IMAGO_SERVER="+b.Addr)
	cmd.SysProcAttr = dieWithParent()
	return cmd
}

// PID is the id of the broker's latest process.
func (b *Broker) PID() int { return b.cmd.Process.Pid }

// Signal sends a signal, such as SIGSTOP, SIGCONT or SIGHUP.
func (b *Broker) Signal(signal os.Signal) {
	b.t.Helper()
	b.must(b.cmd.Process.Signal(signal))
}

// Kill is kill -9. It returns once the process is gone, and does nothing if it already is.
func (b *Broker) Kill() {
	if b.cmd != nil {
		_ = b.cmd.Process.Kill()
		<-b.exited
	}
}

// Stop sends SIGTERM, and fails the test unless the broker then exits 0.
func (b *Broker) Stop() {
	b.t.Helper()
	b.Signal(syscall.SIGTERM)
	select {
	case <-b.exited:
		b.must(b.exit)
	case <-time.After(patience):
		b.t.Fatal("the broker did not exit after SIGTERM")
	}
}

// Log is what the broker has written to standard error, over all its runs.
func (b *Broker) Log() string {
	text, _ := os.ReadFile(b.logPath)
	return string(text)
}

func (b *Broker) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("the broker at %s: %v", b.Addr, err)
	}
}
