package filter

import (
	"errors"
	"strings"
	"testing"
	"unicode"

	"github.com/imagomq/imago/protocol"
)

func compile(t testing.TB, tags, where string) *Filter {
	t.Helper()
	f, err := Compile(tags, where)
	if err != nil {
		t.Fatalf("%s: %v", where, err)
	}
	return f
}

func messageOf(key, tag string, headers map[string]string) *protocol.Message {
	m := &protocol.Message{Key: []byte(key), Tag: []byte(tag)}
	for name, value := range headers {
		m.Headers = m.Headers.Append([]byte(name), []byte(value))
	}
	return m
}

var sample = messageOf("A17", "paid", map[string]string{
	"region": "eu", "amount": "250", "price": "0.10", "n": "9", "odd-name": "Été", "empty": "", "inf": "inf", "hex": "0x10",
	"big": "9007199254740993", "top": "18446744073709551615", "low": "-9223372036854775808", "in": "x",
})

var examples = map[truth][]string{
	yes: {
		`true`, `key == 'A17' && tag == "paid"`, `h["odd-name"] == 'Été'`, `h?.region == 'eu'`, `h.in == 'x'`,
		`h.amount > 100`, `100 < h.amount <= 250`, `h.amount == 250.0`, `h.price == 0.1`, `h.n in [1, 9]`, `h.n in ['x', 9]`,
		`h.n < h.amount`, `h.n > '250'`, `h.region > h.n`, `h.amount * h.price == 25`, `h.n / 2 == 4.5`, `-h.n % 4 == -1`, `+h.n == 9`,
		`h.big > 9007199254740992`, `h.big > 9007199254740992.0`, `h.big + 2 == 9007199254740995`, `h.big / 3 == 3002399751580331`,
		`h.top - 9223372036854775807 - 9223372036854775807 == 1`, `h.low + 1 == -9223372036854775807`, `h.top < h.top + 1`,
		`h.none == 'x' or h.region == 'eu'`, `not (h.none == 'x' and false)`,
		`h.none == nil`, `nil != h.empty`, `'region' in h`, `'none' not in h`, `key != nil`, `(h.none ?? 5) == 5`, `(h.n ?? 'x') == '9'`,
		`key startsWith 'A' and key endsWith '7' and tag contains 'ai'`, `key matches '^[A-Z]\\d{2}$'`, `tag not in ['a', 'b', 'c', 'd', 'e']`,
		`lower(h["odd-name"]) == 'été' and upper(tag) == upper(lower('PAID'))`, `len(h["odd-name"]) == 3`, "\tkey\r\n== 'A17'\r\n",
	},
	no: {`h.Region != nil`, `h.big == 9007199254740992`, `h.price == '0.1'`, `h.n in []`, `h.none == 1 and false`, `tag == 'Paid'`},
	unknown: {
		`h.none == 'x'`, `h.none != 'x'`, `h.none < 1`, `h.none in ['a']`, `h.none not in [1]`, `h.none matches ''`, `len(h.none) == 0`,
		`h.region > 1`, `h.region != 1`, `h.empty == 0`, `h.inf > 1`, `h.hex == 16`, `(h.region ?? 1) == 1`,
		`h.n / 0 > 1`, `h.n % 0 == 0`, `h.price % 2 == 0`, `h.n * 1e308 > 0`, `h.none == 1 or false`,
	},
}

func TestExamples(t *testing.T) {
	for want, list := range examples {
		for _, where := range list {
			m, negated := compile(t, "", where).Matcher(), compile(t, "", "not ("+where+")").Matcher()
			if m.Match(sample) != (want == yes) || negated.Match(sample) != (want == no) {
				t.Errorf("%s gives %t, and negated %t", where, m.Match(sample), negated.Match(sample))
			}
			if strings.Contains(where, "matches") {
				continue // regexp keeps its state in a sync.Pool, which the race detector empties
			}
			if n := testing.AllocsPerRun(10, func() { m.Match(sample) }); n != 0 {
				t.Errorf("%s costs %v allocations", where, n)
			}
		}
	}
}

var mistakes = map[string]string{
	`h.a == `:                         "unexpected token EOF",
	`h.a = 'x'`:                       "character 5",
	`'é' == tag and region == 'eu'`:   `character 16 ("region == 'eu'"): "region" is not a field`,
	"tag == 'a' and\n  paid":          "character 18",
	`h.content-type == 'x'`:           `h["odd-name"]`,
	`H.a == 'x'`:                      `"H" is not a field`,
	`h.a`:                             "a condition is needed",
	`not h.a == 'x'`:                  "in brackets",
	`h.a == true`:                     "put 'true' in quotes",
	`'5' > 4`:                         "without quotes",
	`h.a contains 5`:                  "text is needed",
	`h.a.b == 1`:                      "only h has parts",
	`h[key] == 1`:                     "name in quotes",
	`1 == nil`:                        "can be missing",
	`h.n in 1..1000000000`:            "for a range",
	`h.n in [h.m]`:                    "a list holds only",
	`repeat('x', 1000000000) == key`:  "only functions",
	`all(1..9, true)`:                 "only functions",
	`size(key) > 1`:                   "only functions",
	`2 ** 99 > 1`:                     "**",
	`let a = 1; a == 1`:               "cannot use",
	`key matches tag`:                 "quoted regular expression",
	`key matches '(\n'`:               "not a regular expression",
	`key matches '(a{30}){30}'`:       "256 steps",
	`h.a == 99999999999999999999`:     "out of range",
	"key == 'unfinished\r\n+OK":       "not terminated",
	strings.Repeat(" ", 8192) + "1":   "limit is 8192",
	strings.Repeat("1+", 600) + "1>0": "1024 parts",

	"key matches '" + strings.Repeat("a", 513) + "'": "512 bytes",
	strings.Repeat("len(key) > 1 or ", 17) + "false": "16 functions",
}

func TestMistakesAreNamed(t *testing.T) {
	for where, want := range mistakes {
		if _, err := Compile("", where); !errors.Is(err, protocol.BadFilter) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %s", where, err, want)
		}
	}
	for _, tags := range []string{"a,,b", "a,", strings.Repeat("x", protocol.MaxTag+1), strings.Repeat("a,", MaxTags) + "a"} {
		if _, err := Compile(tags, ""); !errors.Is(err, protocol.BadFilter) {
			t.Errorf("tag=%.40s gives %v", tags, err)
		}
	}
}

func TestEqualAndCanonicalForms(t *testing.T) {
	f := compile(t, "b, a,b", ` h.x=='1' `)
	if f.TagList() != "a,b" || f.Where() != `h.x=='1'` || len(f.Tags()) != 2 || compile(t, "b, a,b", ` h.x=='1' `) != f {
		t.Errorf("got %q and %q, or the filter was compiled twice", f.TagList(), f.Where())
	}
	if !f.Equal(compile(t, "a,b", `h.x == "1"`)) {
		t.Error("the same filter differs")
	}
	for _, other := range []source{{"a", `h.x=='1'`}, {"a,b", `h.x==1`}, {"a,b", `h.x==' 1'`}, {"a,b", ""}, {}} {
		if g := compile(t, other.tags, other.where); f.Equal(g) || g.Equal(f) {
			t.Errorf("%q is taken for the same filter", other)
		}
	}
}

func TestNilSelectsEverything(t *testing.T) {
	f := compile(t, "", " ")
	if f != nil || !f.Equal(nil) || !f.MayMatch(nil) || !f.Matcher().Match(sample) || f.Tags() != nil || f.TagList()+f.Where() != "" {
		t.Error("a blank filter is not the same as none")
	}
}

func batchOf(m *protocol.Message) protocol.Batch {
	var b protocol.Builder
	b.Add(m)
	return b.Finish(protocol.Uncompressed)
}

func TestMayMatchSkipsBatches(t *testing.T) {
	keyed := batchOf(messageOf("k", "", nil))
	for s, want := range map[source]bool{
		{"a", ""}: false, {"", "h.a != 1"}: false, {"", "tag == 'a'"}: false, {"", "h.a == nil"}: true, {"", "key == 'x'"}: true,
	} {
		if compile(t, s.tags, s.where).MayMatch(keyed) != want {
			t.Errorf("%q: want %t", s, want)
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, list := range examples {
		for _, where := range list {
			f.Add("paid", where)
		}
	}
	for where := range mistakes {
		f.Add("", where)
	}
	f.Fuzz(func(t *testing.T, tags, where string) {
		filter, err := Compile(tags, where)
		if err != nil {
			if !errors.Is(err, protocol.BadFilter) || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the error is %q", err)
			}
			return
		}
		again := compile(t, filter.TagList(), filter.Where())
		if !again.Equal(filter) || again.Matcher().Match(sample) != filter.Matcher().Match(sample) {
			t.Fatal("the canonical form is another filter")
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	m := messageOf("A17", "paid", map[string]string{"region": "eu", "amount": "250"})
	for name, s := range map[string]source{"tag": {"sent,lost", ""}, "where": {"", "h.region == 'eu' and h.amount > 100"}} {
		b.Run(name, func(b *testing.B) {
			matcher := compile(b, s.tags, s.where).Matcher()
			for b.Loop() {
				matcher.Match(m)
			}
		})
	}
}
