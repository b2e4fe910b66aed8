package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

// run is one run of a trial. It owns the processes and connections that it starts.
type run struct {
	*lab
	trial
	ctx       context.Context
	folder    string
	servers   *servers
	processes []*process
	conns     []conn
	cleanups  []func() error
	timings   int
}

// open starts the system and connects clients to it.
func (r *run) open(t traffic) (_ []conn, err error) {
	if r.servers, err = r.system.start(r, max(t.partitions, 1)); err != nil {
		return nil, err
	}
	if t.Size <= usualSize { // of larger messages, the default buffer holds no more than a window
		r.servers.windowBytes = window * usualSize
	}
	for range max(t.clients, 1) {
		if _, err := r.connect(); err != nil {
			return nil, err
		}
	}
	return r.conns, nil
}

func (r *run) connect() (conn, error) {
	c, err := r.system.connect(r.ctx, r.servers)
	if err == nil {
		r.conns = append(r.conns, c)
	}
	return c, err
}

// timed returns how many seconds a step takes, with no earlier writeback or garbage in its way.
func (r *run) timed(step func() error) (seconds float64, err error) {
	syscall.Sync()
	runtime.GC()
	if r.profiles != "" && r.system.family == "imago" && r.servers.nodes[0].cmd != nil {
		finish, failure := r.profile()
		if failure != nil {
			return 0, failure
		}
		defer func() { err = errors.Join(err, finish()) }()
	}
	began := time.Now()
	err = step()
	return time.Since(began).Seconds(), err
}

var notInFileName = regexp.MustCompile(`\W+`)

// profile starts CPU profiles of this process and of the first broker, if that is running.
func (r *run) profile() (finish func() error, err error) {
	if err := os.MkdirAll(r.profiles, 0o755); err != nil {
		return nil, err
	}
	r.timings++
	path := filepath.Join(r.profiles, notInFileName.ReplaceAllString(fmt.Sprint(r.trial, " ", r.timings), "-"))
	client, err := os.Create(path + ".client.pprof")
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(client); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	broker := r.servers.nodes[0]
	toggle := func() bool { return broker.cmd.Process.Signal(syscall.SIGUSR1) == nil }
	running := toggle()
	return func() error {
		pprof.StopCPUProfile()
		if !running || !toggle() {
			return client.Close()
		}
		return errors.Join(client.Close(), r.await(func() error {
			profile, err := os.ReadFile(filepath.Join(broker.folder, "cpu.pprof"))
			if err != nil {
				return err
			}
			return errors.Join(os.WriteFile(path+".broker.pprof", profile, 0o644), os.Remove(filepath.Join(broker.folder, "cpu.pprof")))
		}))
	}, nil
}

// await repeats an attempt until it succeeds, for up to half a minute.
func (r *run) await(attempt func() error) error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		if err := attempt(); err == nil || r.ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
