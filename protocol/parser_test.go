package protocol

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const testMaxPayload = 100

// describe shows all that a session can see of a frame.
func describe(f *Frame) string {
	var words []string
	if f.Tag != 0 {
		words = append(words, fmt.Sprintf("@%d", f.Tag))
	}
	if f.Err != nil {
		if words = append(words, "!"+string(f.Err.Code)); f.Err.Fatal {
			words = append(words, "fatal")
		}
		return strings.Join(words, " ")
	}
	words = append(words, f.Verb.Name)
	for _, arg := range f.Args {
		words = append(words, "["+string(arg)+"]")
	}
	for _, option := range f.Options {
		words = append(words, fmt.Sprintf("%s=[%s]", option.Name, option.Value))
	}
	if len(f.Payload) > 0 {
		words = append(words, "<"+string(f.Payload)+">")
	}
	return strings.Join(words, " ")
}

// parseInPieces feeds input in pieces of the sizes given, over and over, from a buffer that it then
// spoils, as a server does.
func parseInPieces(g *Grammar, input string, sizes ...int) (frames []string) {
	p := Parser{Grammar: g, MaxPayload: testMaxPayload}
	for i := 0; len(input) > 0; i++ {
		piece := []byte(input[:min(len(input), sizes[i%len(sizes)])])
		input = input[len(piece):]
		for f, rest := p.Next(piece); f != nil; f, rest = p.Next(rest) {
			frames = append(frames, describe(f))
		}
		p.Release()
		clear(piece)
	}
	return frames
}

var grammarCases = []struct{ name, input, want string }{
	{"letter case", "ping\nPiNg\ntopic Create T\n", "PING|PING|TOPIC CREATE [T]"},
	{"CRLF", "PING\r\nPUB t 2\r\nhi\r\nPUB t :hi\r\n", "PING|PUB [t] <hi>|PUB [t] <hi>"},
	{"byte-order mark", "\uFEFFPING\n", "PING"},
	{"blank lines", "\n\r\n \t\nPING\n\n", "PING"},
	{"spaces and tabs", " GET\tt  0 \t5 max=1 \n", "GET [t] [0] [5] max=[1]"},
	{"space after the size", "PUB t 2 \nhi\n", "PUB [t] <hi>"},
	{"request tag", "@7 GET t 0 0\n@8 NOPE\n@0 PING\n@x PING\n", "@7 GET [t] [0] [0]|@8 !unknown_verb|!syntax|!syntax"},
	{"options", "PUB t KEY=A17 tag= h.Region=eu h.Region=us 0\n\n", "PUB [t] KEY=[A17] tag=[] h.Region=[eu] h.Region=[us]"},
	{"quotes", `PUB "t" key="a b\t\"\\\x41\u00e9" tag=" :x" :y` + "\n", "PUB [t] key=[a b\t\"\\Aé] tag=[ :x] <y>"},
	{"bad quotes", "GET t 0 0 tag=\"a\nGET t 0 0 tag=\"a\"b\nGET t 0 0 tag=\"\\q\"\n", "!syntax|!syntax|!syntax"},
	{"text is literal", "PUB t : \"a\" key=b \\n 5 \nPUB t :\n", `PUB [t] < "a" key=b \n 5 >|PUB [t]`},
	{"payload is bytes", "PUB t 8\n\r\nPING\n\x00\n", "PUB [t] <\r\nPING\n\x00>"},
	{"topic of digits", "PUB 5 2\nhi\n", "PUB [5] <hi>"},
	{"equals sign in a password", "AUTH ann a=b\n", "AUTH [ann] [a=b]"},
	{"optional arguments", "HELP\nHELP topic create\nHELP a b c\n", "HELP|HELP [topic] [create]|!syntax"},
	{"rest of the line", "CONNECT {\"a\": 1}\r\n", `CONNECT <{"a": 1}>`},
	{"text without its colon", "PUB t hello\nPING\n", "!syntax|PING"},
	{"wrong verbs", "NOPE\nTOPIC\nTOPIC NOPE\nPU t :x\nPING\n", "!unknown_verb|!syntax|!syntax|!unknown_verb|PING"},
	{"wrong operands", "GET t\nGET t 0 0 0\nGET t 0 0 key=a\nGET t 0 0 max=1 MAX=2\n", "!syntax|!syntax|!syntax|!syntax"},

	{"refused: unknown option", "PUB t nope=1 4\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: bad quote", "PUB t key=\"a 4\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: colon in quotes", "PUB t nope=\"a :b\" 4\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: quoted backslash", `PUB t key="a\\" tag="b :c" nope="\q" 4` + "\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: option after the size", "PUB t 4 key=a\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: number in a quoted option after the size", "PUB t 4 key=\"a 1 b\"\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: no topic", "PUB 4\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: bad tag", "@x PUB t 4\nQUIT\nPING\n", "!syntax|PING"},
	{"refused: batch", "BPUB t 0 nope=1 4\r\nQUIT\r\nPING\n", "!syntax|PING"},
	{"refused: too large", "PUB t 105\n" + strings.Repeat("QUIT\n", 21) + "\nPING\n", "!too_large|PING"},
	{"refused: text has no payload", "PUB t nope=1 :a 4\nPING\n", "!syntax|PING"},
	{"refused: text after a quoted backslash", `PUB t x key="a\\" :a 4` + "\nPING\n", "!syntax|PING"},

	{"size too small", "PUB t 2\nhello\nPING\n", "!syntax fatal"},
	{"other line end", "PUB t 2\r\nhi\nPING\n", "!syntax fatal"},
	{"refused and misframed", "PUB t nope=1 2\nhello\nPING\n", "!syntax|!syntax fatal"},
	{"impossible size", "PUB t 99999999999999999999999\nPING\n", "!too_large fatal"},
	{"HTTP GET", "GET / HTTP/1.1\r\nHost: x\r\n\r\nPING\n", "!syntax fatal"},
	{"HTTP POST", "POST /x HTTP/1.1\r\n\r\nPUB t :smuggled\n", "!syntax fatal"},
	{"text that mentions HTTP", "PUB t :HTTP/1.1\n", "PUB [t] <HTTP/1.1>"},
	{"endless line", strings.Repeat("x", MaxLine+1) + "\nPING\n", "!too_large fatal"},
	{"longest line", "PING" + strings.Repeat(" ", MaxLine-5) + "\n", "PING"},
}

func TestGrammar(t *testing.T) {
	for _, test := range grammarCases {
		for _, size := range []int{len(test.input), 1, 2, 3, 7} {
			if got := strings.Join(parseInPieces(Requests, test.input, size), "|"); got != test.want {
				t.Errorf("%s, in pieces of %d:\n got %q\nwant %q", test.name, size, got, test.want)
				break
			}
		}
	}
}

func TestPlainGrammarHasOnlyWords(t *testing.T) {
	g := &Grammar{Plain: true, Verbs: []*Verb{{Name: "PUB", Args: []string{"subject", "[reply]"}, Body: PayloadBody}}}
	got := parseInPieces(g, "PUB a=b :\"c 2\r\nhi\r\nPUB a 0\r\n\r\n@1 PUB a\r\n", 5)
	if want := []string{`PUB [a=b] [:"c] <hi>`, "PUB [a]", "!unknown_verb"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMissingColonGetsAHint(t *testing.T) {
	if err := parseOne(t, []byte("PUB t hello\n")).Err; err == nil || !strings.Contains(err.Text, ":text") {
		t.Errorf("got %v", err)
	}
}

func parseOne(t rapid.TB, request []byte) *Frame {
	t.Helper()
	p := Parser{Grammar: Requests, MaxPayload: MaxPayload}
	f, rest := p.Next(request)
	if f == nil || len(rest) > 0 {
		t.Fatalf("%q is not one request", request)
	}
	return f
}

func checkSplit(t rapid.TB, input string, sizes ...int) {
	whole, split := parseInPieces(Requests, input, len(input)), parseInPieces(Requests, input, sizes...)
	if !slices.Equal(whole, split) {
		t.Fatalf("%q gives %q whole, and %q in pieces of %v", input, whole, split, sizes)
	}
}

func TestSameFramesHoweverSplit(t *testing.T) {
	tokens := rapid.SampledFrom([]string{
		"PUB t ", "PUB t 2\nhi\n", "BPUB t 0 ", "GET t 0 0", "PING\n", "@3 ", "key=", "x=", `"`, `\`, ":", " ",
		"\n", "\r\n", "\r", "0", "2", "hi", "\uFEFF", " HTTP/1.1",
	})
	rapid.Check(t, func(t *rapid.T) {
		input := strings.Join(rapid.SliceOfN(tokens, 0, 60).Draw(t, "tokens"), "")
		checkSplit(t, input, rapid.SliceOfN(rapid.IntRange(1, 20), 1, 5).Draw(t, "sizes")...)
	})
}

func FuzzParser(f *testing.F) {
	for _, test := range grammarCases {
		f.Add(test.input[:min(len(test.input), 200)], uint8(0), uint8(6))
	}
	f.Fuzz(func(t *testing.T, input string, first, second uint8) {
		checkSplit(t, input, int(first)+1, int(second)+1)
	})
}

func TestAwaitedAndMidRequest(t *testing.T) {
	p := Parser{Grammar: Requests, MaxPayload: MaxPayload}
	for _, step := range []struct {
		input   string
		mid     bool
		awaited int
	}{{"\n", false, 0}, {"PUB t", true, 0}, {" 5\nhe", true, 5}, {"llo", true, 5}, {"\n", false, 0}, {"PUB t x=1 5\n", true, 0}} {
		if p.Next([]byte(step.input)); p.MidRequest() != step.mid || p.Awaited() != step.awaited {
			t.Errorf("after %q: %v and %d", step.input, p.MidRequest(), p.Awaited())
		}
	}
}

func TestCloneOutlivesTheParser(t *testing.T) {
	for _, size := range []int{5, MaxReused - 1, MaxReused, MaxReused + 1} {
		p := Parser{Grammar: Requests, MaxPayload: MaxPayload}
		var clones []*Frame
		for _, fill := range []string{"a", "b"} {
			request := fmt.Appendf(nil, "PUB %s key=%q %d\n%s\n", fill, fill, size, strings.Repeat(fill, size))
			for piece := range slices.Chunk(request, 1<<20) {
				if f, _ := p.Next(piece); f != nil {
					clones = append(clones, f.Clone())
				}
				clear(piece)
			}
		}
		if describe(clones[0]) != "PUB [a] key=[a] <"+strings.Repeat("a", size)+">" {
			t.Errorf("a clone with %d bytes of payload changed", size)
		}
	}
}

func parseAll(p *Parser, input []byte, pieceSize int) (frames int) {
	for len(input) > 0 {
		piece := input[:min(len(input), pieceSize)]
		input = input[len(piece):]
		for f, rest := p.Next(piece); f != nil; f, rest = p.Next(rest) {
			frames++
		}
	}
	return frames
}

func TestParserDoesNotAllocate(t *testing.T) {
	input := []byte("PUB orders key=\"A 17\\n\" h.region=eu 5\r\nhello\r\n@9 get orders 0 0 max=1\nPUB t :text\nTOPIC LIST\n")
	for _, size := range []int{len(input), 3} {
		p := Parser{Grammar: Requests, MaxPayload: MaxPayload}
		if n := testing.AllocsPerRun(20, func() { parseAll(&p, input, size) }); n != 0 {
			t.Errorf("%v allocations in pieces of %d", n, size)
		}
	}
}

func BenchmarkParser(b *testing.B) {
	payload := strings.Repeat("x", 128)
	for _, request := range []struct{ name, text string }{
		{"sized", "PUB orders 128\r\n" + payload + "\r\n"},
		{"text", "PUB orders :" + payload + "\r\n"},
		{"options", "PUB orders key=customer-1234 tag=paid h.region=eu 128\r\n" + payload + "\r\n"},
	} {
		b.Run(request.name, func(b *testing.B) {
			input := bytes.Repeat([]byte(request.text), 1000)
			p := Parser{Grammar: Requests, MaxPayload: MaxPayload}
			b.SetBytes(int64(len(input)))
			b.ReportAllocs()
			for b.Loop() {
				parseAll(&p, input, len(input))
			}
		})
	}
}
