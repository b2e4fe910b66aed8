package shell

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
)

func TestGroupAcksOnlyWhatItWroteOut(t *testing.T) {
	f := start(t, "")
	rest := strings.Repeat(strings.Join(hostile, "\n")+"\n", 30) + everyByte(0) + "\n"
	f.exits(0, "a\nb\nc\n"+rest, "imago", "pub", "t")
	f.says("--from first", 0, "", "imago-sub", "t", "--group", "late", "--drain")
	f.prints("a\nb\n", "imago-sub", "t", "--group", "g", "--from", "first", "--count", "2")
	f.prints("c\n", "imago", "sub", "t", "--group", "g", "--count", "1")

	gone, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	_ = gone.Close()
	defer pipe.Close()
	for _, args := range [][]string{{"imago-sub"}, {"imago", "sub"}} {
		cmd := f.command(args[0], append(args[1:], "t", "--group", "g", "--drain")...)
		if cmd.Stdout = pipe; cmd.Run() == nil {
			t.Fatalf("%s took a broken pipe for success", args[0])
		}
	}
	f.prints(rest, "imago-sub", "t", "--group", "g", "--drain")
	f.prints("", "imago", "sub", "t", "--group", "g", "--drain")
	f.says("conflict", 1, "", "imago-sub", "t", "--group", "g", "--tag", "x")
}

func TestGroupAcksAsItWritesAndAroundAFilter(t *testing.T) {
	f := start(t, "")
	line := strings.Repeat("x", 999) + "\n"
	for _, tag := range []string{"red", "blue", "red"} {
		f.exits(0, strings.Repeat(line, 200), "imago-pub", "t", "--tag", tag)
	}
	group := []string{"t", "--group", "g", "--mode", "shared", "--from", "first", "--tag", "red"}
	f.prints(line, "imago", append([]string{"sub", "--count", "1"}, group...)...)

	sub := f.command("imago-sub", "t", "--group", "g", "--drain")
	output, err := sub.StdoutPipe()
	if err := errors.Join(err, sub.Start()); err != nil {
		t.Fatal(err)
	}
	// A pipe holds about 64 of the lines, so the reader leaves in the middle of one reply.
	const read = 100
	_, err = io.ReadFull(output, make([]byte, read*len(line)))
	if err := errors.Join(err, output.Close()); err != nil || sub.Wait() == nil {
		t.Fatalf("imago-sub took a broken pipe for success: %v", err)
	}
	rest, _ := f.exits(0, "", "imago-sub", "t", "--group", "g", "--drain")
	if acked := 399 - len(rest)/len(line); acked < read-5 || acked > read+70 {
		t.Fatalf("%d lines were acked when %d were read", acked, read)
	}
	f.prints("", "imago", "sub", "t", "--group", "g", "--drain")
}
