// Package filter owns the tag= and where= options: it compiles them, and says exactly which messages
// they select.
//
// A where expression has expr-lang's syntax and is read by its parser. It runs as closures, not on
// expr-lang's machine, so that a message costs no allocation, no expression can loop, and a missing
// header is "unknown" as in SQL:
//
//	text        key, tag, h.name, h["odd-name"], 'quoted', lower(t), upper(t), t ?? default
//	numbers     12, 1.5, + - * / %, len(t); text is read as a number where it meets one
//	comparison  == != < <= > >=, in [list], contains, startsWith, endsWith, matches 'regexp'
//	presence    h.name != nil, h.name == nil, 'name' in h
//	logic       and, or, not (&&, ||, !)
//
// A comparison is unknown if a header is missing, if text is not a number where one is needed, or on a
// division by zero. "not" leaves it unknown, "unknown or true" is true, "unknown and false" is false,
// and only true selects a message. A missing key or tag is empty text. Two fields are equal if their
// text is, and are ordered as numbers if both are numbers.
//
// It imports only protocol.
package filter

import (
	"bytes"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/imagomq/imago/protocol"
)

// MaxTags is how many tags a filter may list.
const MaxTags = 256

// Filter is a compiled filter. It never changes, and nil selects everything.
type Filter struct {
	tags    textSet
	tagList string
	where   *expression // nil if there is none
}

type source struct{ tags, where string }

// compiled saves compiling again for each GET. New fails only for a bad size.
var compiled, _ = lru.New[source, *Filter](256)

// Compile makes a filter from tags parted by commas, of which a message must have one, and an
// expression that must be true. It returns nil if both are blank, and its errors are protocol.BadFilter.
func Compile(tags, where string) (*Filter, error) {
	hasTags, hasWhere := strings.TrimSpace(tags) != "", strings.TrimSpace(where) != ""
	if !hasTags && !hasWhere {
		return nil, nil
	}
	if f, ok := compiled.Get(source{tags, where}); ok {
		return f, nil
	}
	tags, where = strings.Clone(tags), strings.Clone(where) // they may be parts of something large
	f := new(Filter)
	if hasTags {
		list, err := parseTags(tags)
		if err != nil {
			return nil, err
		}
		f.tags, f.tagList = newTextSet(list), strings.Join(list, ",")
	}
	if hasWhere {
		var err error
		if f.where, err = compileExpression(where); err != nil {
			return nil, err
		}
	}
	compiled.Add(source{tags, where}, f)
	return f, nil
}

func parseTags(tags string) ([]string, error) {
	if count := strings.Count(tags, ",") + 1; count > MaxTags {
		return nil, protocol.BadFilter.Errorf("tag lists %d tags, and the limit is %d", count, MaxTags)
	}
	list := strings.Split(tags, ",")
	for i := range list {
		switch list[i] = strings.TrimSpace(list[i]); {
		case list[i] == "":
			return nil, protocol.BadFilter.Errorf("tag %d of the list is empty; remove the extra comma", i+1)
		case len(list[i]) > protocol.MaxTag:
			return nil, protocol.BadFilter.Errorf("tag %d of the list has %d bytes, and the limit is %d", i+1, len(list[i]), protocol.MaxTag)
		}
	}
	slices.Sort(list)
	return slices.Compact(list), nil
}

// Equal reports whether two filters differ only in the order of tags, spacing and kind of quotes.
func (f *Filter) Equal(other *Filter) bool {
	if f == nil || other == nil {
		return f == other
	}
	return f.tagList == other.tagList && f.where.equal(other.where)
}

// Tags lists the tags of which a message must have one, or none if any will do. Do not change them.
func (f *Filter) Tags() [][]byte {
	if f == nil {
		return nil
	}
	return f.tags.list
}

// MayMatch is false if the batch's flags show that none of its messages is selected.
func (f *Filter) MayMatch(b protocol.Batch) bool {
	if f == nil {
		return true
	}
	return (len(f.tags.list) == 0 || b.Has(protocol.HasTags)) && (f.where == nil || f.where.matchesBare || b.Has(f.where.reads))
}

// Matcher applies a filter. It is for one goroutine, and nil selects everything.
type Matcher struct {
	filter *Filter
	// The fields are copied here so that the caller's Message can stay on its stack.
	key, tag []byte
	headers  protocol.Headers
	scratch  []byte // text made for the current message
}

// Matcher returns a new Matcher.
func (f *Filter) Matcher() *Matcher {
	if f == nil {
		return nil
	}
	return &Matcher{filter: f}
}

// Match reports whether the filter selects a message.
func (m *Matcher) Match(message *protocol.Message) bool {
	if m == nil {
		return true
	}
	f := m.filter
	if len(f.tags.list) > 0 && !f.tags.has(message.Tag) {
		return false
	}
	if f.where == nil {
		return true
	}
	m.key, m.tag, m.headers, m.scratch = message.Key, message.Tag, message.Headers, m.scratch[:0]
	return f.where.test(m) == yes
}

// textSet is a set that is searched in order while that is faster than hashing.
type textSet struct {
	list  [][]byte
	index map[string]bool
}

func newTextSet(texts []string) (s textSet) {
	const mostSearched = 4
	if len(texts) > mostSearched {
		s.index = make(map[string]bool, len(texts))
	}
	for _, text := range texts {
		s.list = append(s.list, []byte(text))
		if s.index != nil {
			s.index[text] = true
		}
	}
	return s
}

func (s *textSet) has(text []byte) bool {
	if s.index != nil {
		return s.index[string(text)]
	}
	for _, member := range s.list {
		if bytes.Equal(member, text) {
			return true
		}
	}
	return false
}
