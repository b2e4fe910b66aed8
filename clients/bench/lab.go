package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/imagomq/imago/cluster/zktest"
)

// patience bounds one run, so that a stuck system fails its row and no other.
const patience = 5 * time.Minute

// work is something to measure. It may give several figures.
type work struct {
	name string
	do   func(*run) ([]float64, error)
}

// trial is a work done by a system. Rows that name the same one share its runs.
type trial struct {
	system *system
	work   *work
}

func (t trial) String() string { return t.work.name + ", " + t.system.name }

// result holds the figures of each run of a trial, or why one failed.
type result struct {
	runs [][]float64
	err  error
}

type results map[trial]*result

func (rs results) failures() (err error) {
	for t, r := range rs {
		if r.err != nil {
			err = errors.Join(err, fmt.Errorf("%v: %w", t, r.err))
		}
	}
	return err
}

// lab holds what outlasts a run.
type lab struct {
	options
	progress     io.Writer
	home         string // everything on disk is under it
	root, binary string // imago's checkout and command
	zookeeper    *zktest.Server
	text         []byte
	stores       map[uint64]*store
}

func openLab(ctx context.Context, o options, progress io.Writer) (*lab, error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/imagomq/imago").Output()
	if err != nil {
		return nil, fmt.Errorf("finding imago's source (run this in clients/bench): %w", err)
	}
	l := &lab{options: o, progress: progress, root: strings.TrimSpace(string(root)), stores: map[uint64]*store{}}
	if l.home, err = os.MkdirTemp(o.dir, "imago-bench-"); err != nil {
		return nil, err
	}
	l.binary = filepath.Join(l.home, "imago")
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", l.binary, ".")
	build.Dir, build.Env = l.root, append(os.Environ(), "CGO_ENABLED=0")
	if o.profiles != "" {
		build.Dir = filepath.Join(l.root, "clients", "internal", "profiled")
	}
	if out, err := build.CombinedOutput(); err != nil {
		return nil, errors.Join(fmt.Errorf("building imago: %w\n%s", err, out), l.close())
	}
	return l, nil
}

func (l *lab) close() (err error) {
	if l.zookeeper != nil {
		err = l.zookeeper.Close()
	}
	return errors.Join(err, os.RemoveAll(l.home))
}

// measure runs every trial once in each round, so that a slow spell of the machine falls on all alike.
func (l *lab) measure(ctx context.Context, rows []row) results {
	all, trials := results{}, []trial{}
	for _, row := range rows {
		for _, f := range row.figures() {
			wanted := len(l.systems) == 0 || f.system.family == "" || slices.Contains(l.systems, f.system.family)
			if wanted && all[f.trial] == nil {
				all[f.trial], trials = new(result), append(trials, f.trial)
			}
		}
	}
	for round := range l.runs {
		for _, t := range trials {
			r := all[t]
			if r.err != nil {
				continue
			}
			began := time.Now()
			figures, err := l.runOnce(ctx, t)
			if ctx.Err() != nil {
				return all
			}
			outcome := fmt.Sprintf("%.4g", figures)
			if r.err = err; err == nil {
				r.runs = append(r.runs, figures)
			} else {
				outcome = "failed: " + err.Error()
			}
			fmt.Fprintf(l.progress, "run %d of %d  %4.1fs  %v: %s\n", round+1, l.runs, time.Since(began).Seconds(), t, outcome)
		}
	}
	return all
}

// runOnce gives a trial new servers and a new folder, and leaves neither behind.
func (l *lab) runOnce(ctx context.Context, t trial) (figures []float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience+10*l.span)
	defer cancel()
	folder := filepath.Join(l.home, "run")
	r := &run{lab: l, trial: t, ctx: ctx, folder: folder}
	if err := os.Mkdir(folder, 0o700); err != nil {
		return nil, err
	}
	figures, err = t.work.do(r)
	for _, c := range r.conns {
		c.close()
	}
	for _, cleanup := range r.cleanups {
		err = errors.Join(err, cleanup())
	}
	for _, p := range r.processes {
		if p.kill(); err != nil {
			err = errors.Join(err, p.lastWords())
		}
	}
	err = errors.Join(err, os.RemoveAll(folder))
	syscall.Sync()
	return figures, err
}
