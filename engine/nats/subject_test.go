package nats

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/protocol"
)

func dotted(tokens ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(tokens), 1, 3), func(t []string) string { return strings.Join(t, ".") })
}

// The tree, its cached results, overlap and a consumer's filter are four ways to match a subject.
func TestEveryWayOfMatchingAgrees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOfDistinct(dotted("a", "ab", "+", "*", ">").Filter(isPattern), rapid.ID).Draw(t, "patterns")
		var all tree[string]
		for _, pattern := range patterns {
			all.add(pattern, pattern)
		}
		kept := len(patterns) / 2
		for _, pattern := range patterns[kept:] {
			all.remove(pattern, pattern)
		}
		var m matches[string]
		for _, subject := range rapid.SliceOf(dotted("a", "ab", "+")).Draw(t, "subjects") {
			if !m.covers([]byte(subject)) {
				m.search(&all, []byte(subject))
			}
			stored := &protocol.Message{Headers: protocol.Headers(nil).Append(subjectHeader, []byte(subject))}
			for i, pattern := range patterns {
				selected, err := filter.Compile("", (&consumerConfig{FilterSubject: pattern}).where("topic"))
				want := overlap(pattern, subject)
				if err != nil || selected.Matcher().Match(stored) != want || slices.Contains(m.found, pattern) != (want && i < kept) {
					t.Fatalf("%s and %s: overlap says %t, the tree found %q, the filter's error is %v", pattern, subject, want, m.found, err)
				}
			}
		}
	})
}

func FuzzHeadersAndAcks(f *testing.F) {
	f.Add([]byte("NATS/1.0\r\nNats-Msg-Id: 1\r\nA: b\nc\r\nNats-Subject: x\r\n\r\n"))
	f.Add([]byte(`-NAK {"delay":1}`))
	f.Add([]byte("S.c.1.2.3.4.5"))
	st := &stream{name: "S", ownSubject: []byte("S")}
	f.Fuzz(func(t *testing.T, text []byte) {
		parseAck(text)
		parseAckSubject(append([]byte(ackPrefix), text...))
		if _, refusal := parsePull(text, new(consumerConfig)); strings.ContainsAny(refusal, "\r\n") {
			t.Fatalf("the status %q breaks its line", refusal)
		}
		var first, second protocol.Message
		if st.readHeader(text, &first) != nil || first.Check(0) != nil {
			return
		}
		subject, header := st.present(&first, nil)
		if !fitsLine(subject) || len(header) > 0 && (st.readHeader(header, &second) != nil || bytes.Index(header, []byte("\r\n\r\n")) != len(header)-4) {
			t.Fatalf("%q comes back as %q on %q", text, header, subject)
		}
	})
}
