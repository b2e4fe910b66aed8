package compat

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest/await"
)

func (r *run) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, "nats", append([]string{"--no-context", "--timeout", "1m", "--server", r.addr}, args...)...)
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+r.TempDir())
	return cmd
}

var timeOfDay = regexp.MustCompile(`\d\d:\d\d:\d\d`)

func (r *run) output(cmd *exec.Cmd) string {
	r.Helper()
	text, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return timeOfDay.ReplaceAllString(string(text), "")
}

func (r *run) nats(line string) string {
	r.Helper()
	return r.output(r.command(strings.Fields(line)...))
}

func TestNATSCommand(t *testing.T) {
	compare(t, func(r *run) {
		var heard strings.Builder
		sub := r.command("sub", "news.*", "--count", "1", "--raw")
		sub.Stdout = &heard
		check(sub.Start())
		ended := make(chan error, 1)
		go func() { ended <- sub.Wait() }()
		await.Until(r.T, "nats sub has a message", func() bool { return r.nc.Publish("news.today", []byte("hello")) == nil && len(ended) > 0 })
		r.note(<-ended, heard.String())

		r.serveEcho("echo")
		r.note(r.nats("request echo ping --raw"))
		r.nats("stream add ORDERS --subjects orders.> --defaults")
		r.nats("consumer add ORDERS worker --pull --defaults")
		r.note(r.nats("pub orders.eu first -H Colour:red"), r.nats("pub orders.us second --jetstream"))
		r.note(r.nats("consumer next ORDERS worker --count 2"), r.nats("stream ls --names"))
		for _, line := range []string{"stream info ORDERS", "consumer info ORDERS worker", "stream report", "stream purge ORDERS -f", "stream rm ORDERS -f"} {
			r.nats(line)
		}
	})
}

func TestNATSBench(t *testing.T) {
	compare(t, func(r *run) {
		for _, kind := range []string{"pub async load --create", "pub sync load", "fetch", "consume", "ordered"} {
			r.note(kind, strings.Contains(r.nats("bench js "+kind+" --msgs 600 --no-progress"), "msgs/sec"))
		}
		r.note(must(r.js.Stream(r.ctx, "benchstream")).CachedInfo().State.Msgs)
	})
}

func TestNATSJS(t *testing.T) {
	const dir = "testdata/natsjs"
	if _, err := os.Stat(dir + "/node_modules/.package-lock.json"); err != nil {
		if text, err := exec.Command("npm", "ci", "--prefix", dir, "--no-audit", "--no-fund", "--ignore-scripts").CombinedOutput(); err != nil {
			t.Fatalf("installing nats.js: %v\n%s", err, text)
		}
	}
	compare(t, func(r *run) { r.note(r.output(exec.CommandContext(r.ctx, "node", dir+"/scenario.js", r.addr))) })
}
