package shell

import (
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
