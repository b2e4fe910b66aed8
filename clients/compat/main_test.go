package compat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
)

// patience is far beyond any honest wait.
const patience = time.Minute

func TestMain(m *testing.M) {
	if err := installPeers(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func installPeers() error {
	root, err := filepath.Abs("../..")
	if err != nil {
		return err
	}
	install := exec.Command(filepath.Join(root, ".ci", "install"), "nats-server", "nats", "node", "npm", "zookeeper")
	install.Stderr = os.Stderr
	return errors.Join(install.Run(), os.Setenv("PATH", filepath.Join(root, ".tools")+string(os.PathListSeparator)+os.Getenv("PATH")))
}

// must and check panic, so that they can wrap any call. A test defers catch.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func catch(t *testing.T) {
	if fault := recover(); fault != nil {
		t.Fatalf("%v\n%s", fault, debug.Stack())
	}
}

func startNATS(t *testing.T) (addr string) {
	dir := t.TempDir()
	server := exec.CommandContext(t.Context(), "nats-server", "-js", "-sd", dir, "-a", "127.0.0.1", "-p", "-1", "--ports_file_dir", dir)
	check(server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	var ports struct{ NATS []string }
	await.Until(t, "nats-server listens", func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, fmt.Sprintf("nats-server_%d.ports", server.Process.Pid)))
		return json.Unmarshal(text, &ports) == nil
	})
	return strings.TrimPrefix(ports.NATS[0], "nats://")
}

// run is one client's use of one server, with notes of what it saw.
type run struct {
	*testing.T
	ctx   context.Context
	addr  string
	nc    *nats.Conn
	js    jetstream.JetStream
	notes []string
}

func dial(t *testing.T, addr string, options ...nats.Option) *run {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	nc := must(nats.Connect(addr, append([]nats.Option{nats.Timeout(patience), nats.ReconnectWait(10 * time.Millisecond), nats.MaxReconnects(-1)}, options...)...))
	t.Cleanup(nc.Close)
	return &run{T: t, ctx: ctx, addr: addr, nc: nc, js: must(jetstream.New(nc))}
}

// compare plays a scenario against both servers, which must leave the same notes.
func compare(t *testing.T, scenario func(*run)) {
	t.Parallel()
	var notes [2][]string
	for i, addr := range []string{startNATS(t), imagotest.Start(t).Addr} {
		t.Run([]string{"nats-server", "imago"}[i], func(t *testing.T) {
			defer catch(t)
			r := dial(t, addr)
			scenario(r)
			notes[i] = r.notes
		})
	}
	if diff := cmp.Diff(notes[0], notes[1]); diff != "" || len(notes[0]) == 0 {
		t.Errorf("of %d notes, these differ (- nats-server, + imago):\n%s", len(notes[0]), diff)
	}
}

func (r *run) note(values ...any) {
	for i, value := range values {
		if err, ok := value.(error); ok {
			if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
				values[i] = fmt.Sprint("error ", refusal.Code, refusal.ErrorCode)
			}
		}
	}
	r.notes = append(r.notes, strings.TrimSpace(fmt.Sprintln(values...)))
}

// expect checks the notes taken since the last call.
func (r *run) expect(want ...string) {
	r.Helper()
	if diff := cmp.Diff(want, r.notes); diff != "" {
		r.Fatalf("(- want, + got)\n%s", diff)
	}
	r.notes = nil
}

func errorOf[T any](_ T, err error) error { return err }

func (r *run) flush() { check(r.nc.FlushTimeout(patience)) }

// stream makes the stream S, and stores a message on each subject, with its number as its payload.
func (r *run) stream(subjects ...string) jetstream.Stream {
	s := must(r.js.CreateStream(r.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}}))
	for i, subject := range subjects {
		must(r.js.Publish(r.ctx, subject, fmt.Append(nil, i+1)))
	}
	return s
}

func (r *run) noteMessage(m jetstream.Msg) {
	meta := must(m.Metadata())
	r.note(m.Subject(), string(m.Data()), m.Headers(), meta.Stream, meta.Sequence, meta.NumDelivered, meta.NumPending)
}

func (r *run) take(batch jetstream.MessageBatch, err error) (messages []jetstream.Msg) {
	for m := range must(batch, err).Messages() {
		r.noteMessage(m)
		messages = append(messages, m)
	}
	if err := batch.Error(); err != nil {
		r.note(err)
	}
	return messages
}

func (r *run) fetch(c jetstream.Consumer, count int) []jetstream.Msg {
	return r.take(c.Fetch(count, jetstream.FetchMaxWait(patience)))
}

func (r *run) noteProgress(c jetstream.Consumer) {
	info := must(c.Info(r.ctx))
	r.note("delivered", info.Delivered.Consumer, info.Delivered.Stream, "floor", info.AckFloor.Stream, "unacked", info.NumAckPending, "pending", info.NumPending)
}
