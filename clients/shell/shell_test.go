// Package shell holds imago-pub and imago-sub. Its tests check each against the imago command.
package shell

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/clients/imagotest/process"
)

var hostile = []string{
	"", " ", "  padded\t", `"quotes" 'too'`, "$(echo run) `echo run` ${HOME} !!", `back\slash\n\`, "carriage\r", "\rQUIT\r",
	"\xff\xfe\xc3", "日本語", "\x01\x7f\x01\x01", "-n", "%s%d", "*", "a&b", ":text", "PUB t 5", "+OK", "MSG t 0 0 5", ".", "0", "1",
	"\x02", "\x03a\x03b\x03", `\0000\c`, ">", "RUN 0 0 1", "\r",
}

type fixture struct {
	*testing.T
	broker *process.Broker
	env    []string
}

func start(t *testing.T, config string) *fixture {
	t.Parallel()
	return &fixture{T: t, broker: process.Start(t, process.Options{Config: config}), env: []string{"LC_ALL=C.UTF-8"}}
}

func (f *fixture) command(tool string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(f.Context(), 2*time.Minute)
	f.Cleanup(cancel)
	path := "./" + tool
	if tool == "imago" {
		path = process.Binary(f)
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = slices.Concat(f.broker.Command().Env, f.env)
	return cmd
}

// exits runs a tool that must end with the status, and returns its standard output and error.
func (f *fixture) exits(status int, input, tool string, args ...string) (output, notes string) {
	f.Helper()
	var stdout, stderr bytes.Buffer
	cmd := f.command(tool, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		f.Fatalf("%s %q: got %v, want status %d\n%s", tool, args, err, status, &stderr)
	}
	return stdout.String(), stderr.String()
}

func (f *fixture) prints(want, tool string, args ...string) {
	f.Helper()
	if got, _ := f.exits(0, "", tool, args...); got != want {
		f.Fatalf("%s %q:\n got %.300q\nwant %.300q", tool, args, got, want)
	}
}

func (f *fixture) says(want string, status int, input, tool string, args ...string) {
	f.Helper()
	if _, notes := f.exits(status, input, tool, args...); !strings.Contains(notes, want) {
		f.Fatalf("%s %q said %q, want %q", tool, args, notes, want)
	}
}

func everyByte(from int) (text string) {
	for c := from; c < 256; c++ {
		text += string([]byte{byte(c)})
	}
	return text
}

func TestLinesKeepEveryByteAndTheirOrder(t *testing.T) {
	f := start(t, `topics: [{name: "*", partitions: 3}]`)
	text := strings.Repeat(strings.Join(hostile, "\n")+"\n", 120) + everyByte(1) + strings.Repeat("long", 40_000) + "\n\nunterminated"
	f.says("created the topic t", 0, text, "imago-pub", "t")
	f.prints(text+"\n", "imago", "sub", "t", "--drain")
	f.prints(text+"\n", "imago-sub", "t", "--drain")
}

func TestMessagesLongerThanAChunk(t *testing.T) {
	f := start(t, "limits: {max_message: 3MiB}")
	line, lines := strings.Repeat("\x02\\b", 1<<20), strings.Repeat(everyByte(0), 1<<13)
	f.exits(0, line, "imago-pub", "t")
	f.exits(0, lines, "imago", "pub", "t", "--file", "-")
	f.prints(line+"\n"+lines+"\n", "imago-sub", "t", "--drain")
	f.says("line 2 is over", 1, "a\n"+line+line+line, "imago-pub", "t")
}

func TestMoreLinesInAChunkThanTheWindow(t *testing.T) {
	f := start(t, "")
	blanks := strings.Repeat("\n", 70_000)
	f.says("line 70001 has a NUL", 1, blanks+"\x00", "imago-pub", "t")
	f.prints(blanks, "imago-sub", "t", "--drain")
}

func TestSeveralPartitions(t *testing.T) {
	f := start(t, "topics: [{name: t, partitions: 3}]")
	for _, partition := range []string{"0", "1", "2"} {
		f.exits(0, partition+"\n"+partition, "imago", "pub", "t", "--partition", partition)
	}
	f.prints("0\n0\n1\n1\n2\n2\n", "imago-sub", "t", "--drain")
	f.prints("0\n0\n1\n", "imago-sub", "t", "--drain", "--count", "3")
}

func TestArgumentsStayText(t *testing.T) {
	f := start(t, "")
	client, err := imago.Dial(t.Context(), f.broker.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for i, text := range append(hostile[1:], "two\nlines\n", everyByte(1)) {
		topic := fmt.Sprint("t", i)
		f.exits(0, "", "imago-pub", topic, "--key", text, "--tag=x", "--id", text, "--", text)
		reader, err := client.NewReader(t.Context(), topic, 0, imago.ReaderConfig{Drain: true})
		if err != nil {
			t.Fatal(err)
		}
		if r, err := reader.Next(t.Context()); err != nil || string(r.Key) != text || r.ID() != text || string(r.Payload) != text {
			t.Fatalf("%q was stored as %+v: %v", text, r, err)
		}
		f.prints(text+"\n", "imago-sub", topic, "--count", "1")
	}
	f.says("bad_name", 2, "", "imago-pub", "t\nTOPIC DELETE t0", "text")
	f.says("bad_name", 2, "", "imago-sub", "t\nTOPIC DELETE t0", "--drain")
	f.says("already stored", 0, "", "imago-pub", "t0", "again", "--id", hostile[1])
}

func TestNULIsCarriedOutAndRefusedIn(t *testing.T) {
	f := start(t, "")
	text := "\x00\n\x00\x00a\x00\n" + everyByte(0) + "\r\x00\n"
	f.exits(0, text, "imago", "pub", "out")
	f.prints(text, "imago-sub", "out", "--drain")

	f.says("line 3 has a NUL", 1, "one\ntwo\nth\x00ree\nfour\n", "imago-pub", "in")
	f.prints("one\ntwo\n", "imago", "sub", "in", "--drain")
}

func TestRefusals(t *testing.T) {
	f := start(t, "limits: {max_message: 4}\ntopics: [{name: t}]")
	f.says("line 2 is over", 1, "1234\n12345\n1\n", "imago-pub", "t")
	f.prints("1234\n", "imago-sub", "t", "--drain")
	f.says("no_topic", 4, "x\n", "imago-pub", "other")
	f.says("no_topic", 4, "", "imago-sub", "other", "--drain")
	f.says("no_topic", 4, "", "imago-sub", "other", "--drain", "--group", "g")
	f.says("--id needs TEXT", 2, "", "imago-pub", "t", "--id", "1")
	f.says("with a unit", 2, "", "imago-pub", "t", "x", "--delay", "5")
	f.says("--count", 2, "", "imago-sub", "t", "--count", "1+1")
	f.says("no option", 2, "", "imago-sub", "t", "--bogus")
	f.broker.Kill()
	f.says("no broker answers", 3, "", "imago-pub", "t", "x")
}

func TestStartsAndFilters(t *testing.T) {
	f := start(t, "")
	f.exits(0, "", "imago-pub", "t", "a", "--tag", "red", "--key", "k 1")
	f.exits(0, "b\nc\n", "imago-pub", "t", "--tag", "blue")
	f.prints("a\nb\n", "imago-sub", "t", "--count", "2")
	f.prints("b\nc\n", "imago-sub", "t", "--drain", "--tag", "blue,green")
	f.prints("a\n", "imago-sub", "t", "--drain", "--where", `key == "k 1"`)
	f.prints("a\nb\nc\n", "imago-sub", "t", "--drain", "--from", "1h")
	f.prints("", "imago-sub", "t", "--drain", "--from", "last")
	f.prints("c\n", "imago-sub", "t", "--drain", "--from", "2")
}

func TestLinesFlowAsTheyArrive(t *testing.T) {
	f := start(t, `topics: [{name: "*", partitions: 4}]`)
	sub, pub := f.command("imago-sub", "t", "--from", "last", "--count", "3"), f.command("imago-pub", "t")
	output, outputErr := sub.StdoutPipe()
	sub.Stderr = sub.Stdout
	input, inputErr := pub.StdinPipe()
	if err := errors.Join(outputErr, inputErr, sub.Start(), pub.Start()); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(output)
	if !lines.Scan() || !strings.Contains(lines.Text(), "waiting for the topic") {
		t.Fatalf("got %q", lines.Text())
	}
	for _, line := range []string{"one", "two", "three"} {
		if _, _ = io.WriteString(input, line+"\n"); !lines.Scan() || lines.Text() != line {
			t.Fatalf("got %q, want %q", lines.Text(), line)
		}
	}
	if err := errors.Join(input.Close(), pub.Wait(), sub.Wait()); err != nil {
		t.Fatal(err)
	}
}

func TestMorePartitionsThanLongPolls(t *testing.T) {
	f := start(t, "topics: [{name: t, partitions: 300}]")
	f.exits(0, "", "imago", "pub", "t", "far", "--partition", "299")
	f.prints("far\n", "imago-sub", "t", "--count", "1")
	f.prints("far\n", "imago-sub", "t", "--drain")
}

func TestLogin(t *testing.T) {
	const password = `a "b" \ $c=`
	hash := credentials.Hash(password)
	f := start(t, fmt.Sprintf("users: [{name: u, password_hash: %q, publish: t, consume: t}]", hash))
	f.says("denied", 5, "", "imago-pub", "t", "x")
	f.env = append(f.env, "IMAGO_USER=u", "IMAGO_PASSWORD="+password)
	f.exits(0, "", "imago-pub", "t", "x")
	f.prints("x\n", "imago-sub", "t", "--drain")
	f.env = append(f.env, "IMAGO_TLS=true")
	f.says("cannot speak TLS", 2, "", "imago-pub", "t", "x")
}

func TestDelayedLinesComeLater(t *testing.T) {
	f := start(t, "")
	f.exits(0, "", "imago-pub", "t", "tomorrow", "--delay", "1d")
	f.exits(0, "a\nb\n", "imago-pub", "t", "--delay", "10ms")
	f.prints("a\nb\n", "imago-sub", "t", "--count", "2")
}
