package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/imagomq/imago/protocol"
)

const million = 1_000_000

// The figures of a round trip of lines.
const (
	linesIn = iota
	linesOut
)

// roundTrip is a way to store lines of text and to get them back.
type roundTrip func(r *run, c conn, text []byte, into *bytes.Buffer) (put, get func() error)

// carryingLines times both halves of a round trip of real text.
func carryingLines(name string, count int, trip roundTrip) *work {
	return &work{name, func(r *run) ([]float64, error) {
		text, err := r.lines(count)
		if err != nil {
			return nil, err
		}
		conns, err := r.open(traffic{})
		if err != nil {
			return nil, err
		}
		// The buffer's pages are touched now, outside the timing.
		got := bytes.NewBuffer(bytes.Repeat([]byte{1}, len(text)+bytes.MinRead)[:0])
		put, get := trip(r, conns[0], text, got)
		in, err := r.timed(put)
		if err != nil {
			return nil, err
		}
		out, err := r.timed(get)
		if err == nil && !bytes.Equal(got.Bytes(), text) {
			err = errors.New("the lines came back altered")
		}
		return []float64{float64(count) / in, float64(count) / out}, err
	}}
}

func throughClient(r *run, c conn, text []byte, into *bytes.Buffer) (put, get func() error) {
	var m protocol.Message
	next := func() *protocol.Message {
		var found bool
		if m.Payload, text, found = bytes.Cut(text, []byte("\n")); !found {
			return nil
		}
		return &m
	}
	write := func(_ int, line []byte) error {
		into.Write(line)
		return into.WriteByte('\n')
	}
	return func() error { return c.bulk(r.ctx, func() feed { return next }) }, func() error { return c.read(r.ctx, write) }
}

func throughCommand(r *run, _ conn, text []byte, into *bytes.Buffer) (put, get func() error) {
	return r.piped(bytes.NewReader(text), nil, r.binary, "pub", topic), r.piped(nil, into, r.binary, "sub", topic, "--drain")
}

func throughShell(r *run, _ conn, text []byte, into *bytes.Buffer) (put, get func() error) {
	tool := filepath.Join(r.root, "clients", "shell", "imago-")
	return r.piped(bytes.NewReader(text), nil, tool+"pub", topic), r.piped(nil, into, tool+"sub", topic, "--drain")
}

// piped prepares a run of a client program between pipes.
func (r *run) piped(in io.Reader, out io.Writer, args ...string) func() error {
	return func() error {
		var complaint bytes.Buffer
		cmd := command(r.ctx, args...)
		cmd.Env = append(cmd.Env, "IMAGO_SERVER="+r.servers.nodes[0].addr)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, &complaint
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%v: %w: %s", args, err, &complaint)
		}
		return nil
	}
}

// lines returns up to a million lines of real text: the source of Go's standard library.
func (l *lab) lines(count int) (_ []byte, err error) {
	if l.text == nil {
		if l.text, err = goSource(million); err != nil {
			return nil, err
		}
	}
	size := 0
	for range count {
		size += bytes.IndexByte(l.text[size:], '\n') + 1
	}
	return l.text[:size], nil
}

func goSource(lines int) (text []byte, err error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	source := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	err = fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case lines <= 0:
			return fs.SkipAll
		case path == "cmd": // the compiler is mostly generated code
			return fs.SkipDir
		case err != nil || entry.IsDir() || filepath.Ext(path) != ".go":
			return err
		}
		file, err := fs.ReadFile(source, path)
		text, lines = append(text, file...), lines-bytes.Count(file, []byte("\n"))
		return err
	})
	if err == nil && lines > 0 {
		err = fmt.Errorf("the source in GOROOT is %d lines short", lines)
	}
	return text, err
}
