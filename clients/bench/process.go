package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// process is a server that works in a folder of its own.
type process struct {
	addr, folder string
	web          string // imago's HTTP address
	args         []string
	cmd          *exec.Cmd
	exited       chan struct{}
}

// newProcess gives a server a free address and a folder in the run's.
func (r *run) newProcess() (*process, error) {
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp(r.folder, "")
	return &process{addr: addr, folder: folder}, err
}

func freeAddr() (string, error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return probe.Addr().String(), probe.Close()
}

// launch writes a server's configuration to the file config.yaml or the like, and starts it.
func (r *run) launch(p *process, file, config string, args ...string) error {
	if err := os.WriteFile(filepath.Join(p.folder, file), []byte(config), 0o600); err != nil {
		return err
	}
	p.args = slices.Concat(args, []string{file})
	return r.revive(p)
}

// revive starts a process that is not running, and waits until it listens.
func (r *run) revive(p *process) error {
	log, err := os.Create(filepath.Join(p.folder, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := command(r.ctx, p.args...), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.folder, log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // it ends by being killed
		close(exited)
	}()
	if p.cmd, p.exited = cmd, exited; !slices.Contains(r.processes, p) {
		r.processes = append(r.processes, p)
	}
	for {
		if probe, err := net.Dial("tcp", p.addr); err == nil {
			return probe.Close()
		}
		select {
		case <-exited:
			return fmt.Errorf("%s ended as it started", filepath.Base(p.args[0]))
		case <-time.After(time.Millisecond):
		}
	}
}

// command prepares a program that no IMAGO_* variable reaches, and that ends with the context.
func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "IMAGO_") })
	// In a group of its own, its children end with it: Redis forks to rewrite its log.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func (p *process) kill() {
	select {
	case <-p.exited:
	default:
		_ = p.cmd.Cancel() // fails only if it has just ended
		<-p.exited
	}
}

// lastWords is the end of the process's log.
func (p *process) lastWords() error {
	log, err := os.ReadFile(filepath.Join(p.folder, "log"))
	lines := bytes.Split(bytes.TrimSpace(log), []byte("\n"))
	return cmp.Or(err, fmt.Errorf("the log of %s ends:\n\t%s", p.addr, bytes.Join(lines[max(0, len(lines)-5):], []byte("\n\t"))))
}

// resident is the process's resident memory in bytes.
func (p *process) resident() (float64, error) {
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.cmd.Process.Pid)).Output()
	if err != nil {
		return 0, fmt.Errorf("ps: %w", err)
	}
	kib, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	return kib * 1024, err
}
