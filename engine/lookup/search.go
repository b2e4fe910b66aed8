package lookup

import "io"

// Span stands for the batches that hold any offset from From up to Until.
type Span struct{ From, Until uint64 }

// maxSpans bounds the answer of one Search.
const maxSpans = 1024

// Search returns, in order, the first places between two offsets at which a term may be, and the
// offset from which to search for more. For a tag they are whole pieces. It may wait for the disk.
func (x *Index) Search(term Term, from, until uint64) (spans []Span, next uint64) {
	var last stripe
	pieces, _ := x.current()
	for _, p := range after(pieces, from) {
		if p.From > from {
			until = min(until, p.From)
		}
		if from >= until || p.From > from {
			break
		}
		end := min(p.Next, until)
		hits, sure := x.probe(p, term, &last)
		if !sure || term.field == Tag && len(hits) > 0 {
			return []Span{{from, end}}, end
		}
		for i, hit := range hits {
			if hit >= end {
				break
			}
			if i+1 < len(hits) && hits[i+1] <= from {
				continue // only the last batch that begins before from can reach it
			}
			if hit = max(hit, from); len(spans) == maxSpans {
				return spans, hit
			}
			spans = append(spans, Span{hit, hit + 1})
		}
		if from = end; len(spans) > 0 {
			return spans, end
		}
	}
	if from < until {
		spans = []Span{{from, until}}
	}
	return spans, until
}

// probe returns where the batches of a piece begin that may have a term.
func (x *Index) probe(p *piece, term Term, last *stripe) (offsets []uint64, sure bool) {
	if p.Terms == 0 {
		return nil, !p.isDamage
	}
	if s := last.summaryFor(x.all, p, term.hash); s != nil && !s.mayHave(term.hash) {
		return nil, true
	}
	err := x.all.use(&p.file, func(r io.ReaderAt) (err error) {
		offsets, err = p.find(r, term.hash)
		return err
	})
	return offsets, err == nil
}
