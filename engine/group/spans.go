package group

import (
	"iter"
	"slices"
	"sort"
)

// Span is the offsets from From up to, but not including, To.
type Span struct{ From, To uint64 }

// One is the span of a single offset.
func One(offset uint64) Span { return Span{offset, offset + 1} }

// Len is the number of offsets.
func (s Span) Len() uint64 { return max(s.To, s.From) - s.From }

func (s Span) empty() bool { return s.To <= s.From }

func (s Span) clip(to Span) Span { return Span{max(s.From, to.From), min(s.To, to.To)} }

// spans is a set of offsets, as ascending spans that do not touch.
type spans []Span

// search finds the first span that ends after offset.
func (set spans) search(offset uint64) int {
	return sort.Search(len(set), func(i int) bool { return set[i].To > offset })
}

func (set spans) has(offset uint64) bool {
	i := set.search(offset)
	return i < len(set) && set[i].From <= offset
}

// within yields the parts of the set that lie in s. The set must not change meanwhile.
func (set spans) within(s Span) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for _, part := range set[set.search(s.From):] {
			if part = part.clip(s); part.empty() || !yield(part) {
				return
			}
		}
	}
}

// first is the lowest part of the set that lies in s, or an empty span.
func (set spans) first(s Span) Span {
	for part := range set.within(s) {
		return part
	}
	return Span{}
}

func (set spans) count(s Span) (n uint64) {
	for part := range set.within(s) {
		n += part.Len()
	}
	return n
}

// inverse is every offset that is not in the set.
func (set spans) inverse() spans {
	rest := spans{{0, endless}}
	for _, s := range set {
		rest.remove(s)
	}
	return rest
}

func (set *spans) add(s Span) {
	if s.empty() {
		return
	}
	all := *set
	i := all.search(max(s.From, 1) - 1)
	j := i
	for ; j < len(all) && all[j].From <= s.To; j++ {
		s = Span{min(s.From, all[j].From), max(s.To, all[j].To)}
	}
	*set = splice(all, i, j, s)
}

func (set *spans) remove(s Span) {
	all := *set
	i := all.search(s.From)
	j := i
	for j < len(all) && all[j].From < s.To {
		j++
	}
	if i == j || s.empty() {
		return
	}
	kept := make([]Span, 0, 2)
	for _, end := range [...]Span{{all[i].From, s.From}, {s.To, all[j-1].To}} {
		if !end.empty() {
			kept = append(kept, end)
		}
	}
	*set = splice(all, i, j, kept...)
}

// splice replaces list[i:j]. Work is mostly finished oldest first, so a long list loses its front
// without moving the rest.
func splice[T any](list []T, i, j int, with ...T) []T {
	const short = 16
	if i > 0 || len(with) > j || len(list)-j < short {
		return slices.Replace(list, i, j, with...)
	}
	list = list[j-len(with):]
	copy(list, with)
	return list
}
