package guides

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/protocol"
)

func TestExamples(t *testing.T) {
	for _, p := range allPages(t) {
		t.Run(filepath.Base(p.name), func(t *testing.T) {
			t.Parallel()
			term := openTerminal(t)
			for _, b := range p.blocks {
				t.Logf("%s:%d", p.name, b.line)
				term.follow(b)
			}
		})
	}
}

func (term *terminal) follow(b block) {
	switch b.mark {
	case "not run":
		return
	case "file":
		term.save(filepath.Join(term.home, b.note), b.text)
		return
	case "given":
		term.run(b.note)
	}
	switch b.language {
	case "sh", "bash":
		term.run(b.text)
	case "console":
		for _, step := range strings.Split("\n"+b.text, "\n$ ")[1:] {
			command, want, _ := strings.Cut(step, "\n")
			term.expect(command, term.run(command), want)
		}
	case "go":
		if strings.HasPrefix(b.text, "client, err := imago.Dial(") {
			term.save(filepath.Join(term.scratch, "main.go"), strings.Replace(program, "EXAMPLE", b.text, 1))
			term.run(`go run "$scratch/main.go"`)
		}
	case "", "text":
		if words := strings.Fields(b.text); isVerb(words[0]) {
			term.play(b.text)
		}
	case "yaml", "json":
	default:
		term.t.Errorf("no block in %s is run; write it in sh, or mark it as not run", b.language)
	}
}

const program = `package main

import (
	"context"
	"fmt"

	"github.com/imagomq/imago/clients/imago"
)

func example(ctx context.Context) error {
	EXAMPLE
	return nil
}

func main() {
	if err := example(context.Background()); err != nil {
		panic(fmt.Sprint(err))
	}
}
`

func isVerb(word string) bool {
	return word == strings.ToUpper(word) && len(protocol.Requests.Family([]byte(word))) > 0
}

var sizedPublish = regexp.MustCompile(`^PUB( [^:]\S*)* \d+$`)

// play sends each request of a transcript. One that is shown with no reply must only succeed.
func (term *terminal) play(transcript string) {
	conn := telnet.Dial(term.t, term.move("127.0.0.1:4272"))
	defer conn.Close()
	beginsRequest := func(line string) bool {
		word, _, _ := strings.Cut(line, " ")
		return isVerb(word)
	}
	for lines := strings.Split(strings.TrimSpace(transcript), "\n"); len(lines) > 0; {
		size := 1
		if sizedPublish.MatchString(lines[0]) {
			size++
		}
		request, rest := strings.Join(lines[:size], "\r\n"), lines[size:]
		end := slices.IndexFunc(rest, beginsRequest)
		if end < 0 {
			end = len(rest)
		}
		got, want := conn.Ask(request), strings.TrimSpace(strings.Join(rest[:end], "\n"))
		if want == "" {
			got, want = got[len(got)-1:], "+OK..."
		}
		term.expect(request, strings.Join(got, "\n"), want)
		lines = rest[end:]
	}
}

var (
	anyTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)
	spaces  = regexp.MustCompile(`[ \t]+`)
)

func (term *terminal) expect(cause, got, want string) {
	plain := func(text string) string {
		return spaces.ReplaceAllString(anyTime.ReplaceAllString(strings.TrimSpace(text), "TIME"), " ")
	}
	pattern := strings.ReplaceAll(regexp.QuoteMeta(plain(term.move(want))), `\.\.\.`, ".*")
	if !regexp.MustCompile("(?s)^" + pattern + "$").MatchString(plain(got)) {
		term.t.Errorf("%s\ngave:\n%s\nThe page says:\n%s", cause, got, want)
	}
}
