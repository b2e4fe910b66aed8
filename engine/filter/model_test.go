package filter

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A plain evaluator: a message is a map from field to text, numbers are exact fractions, and nil is
// unknown. The generator writes each expression twice, as text and as a function.
type (
	fields    map[string]string
	plainTest func(fields) *bool
	generator struct{ *rand.Rand }
)

var (
	fieldNames = []string{"key", "tag", "h.a", "h.b", "h.c"}
	texts      = []string{"", "x", "xy", "X", "0", "-0", "5", "05", "+5", "5.0", "-3", "2.5", ".5", "1e2", "1e", "-", "5 ", "nan"}
	decimal    = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
)

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (f fields) text(name string) (string, bool) {
	text, ok := f[name]
	return text, ok || !strings.HasPrefix(name, "h.")
}

func fraction(text string) *big.Rat {
	if !decimal.MatchString(text) {
		return nil
	}
	r, _ := new(big.Rat).SetString(text)
	return r
}

func holds(operator string, order int) *bool {
	return new(map[string]bool{"==": order == 0, "!=": order != 0, "<": order < 0, "<=": order <= 0, ">": order > 0, ">=": order >= 0}[operator])
}

func (g generator) number(depth int) (string, func(fields) *big.Rat) {
	if depth == 0 {
		if literal := pick(g, "0", "5", "-3", "2.5", "100"); g.IntN(2) == 0 {
			return literal, func(fields) *big.Rat { return fraction(literal) }
		}
		name := pick(g, fieldNames...)
		return name, func(f fields) *big.Rat { return fraction(f[name]) }
	}
	leftText, left := g.number(g.IntN(depth))
	rightText, right := g.number(g.IntN(depth))
	operator := pick(g, "+", "-", "*")
	operate := map[string]func(z, x, y *big.Rat) *big.Rat{"+": (*big.Rat).Add, "-": (*big.Rat).Sub, "*": (*big.Rat).Mul}[operator]
	return fmt.Sprintf("(%s %s %s)", leftText, operator, rightText), func(f fields) *big.Rat {
		if x, y := left(f), right(f); x != nil && y != nil {
			return operate(new(big.Rat), x, y)
		}
		return nil
	}
}

func (g generator) comparison() (string, plainTest) {
	name, quoted, operator := pick(g, fieldNames...), pick(g, texts...), pick(g, "==", "!=", "<", "<=", ">", ">=")
	ofText := func(test func(string) *bool) plainTest {
		return func(f fields) *bool {
			if text, ok := f.text(name); ok {
				return test(text)
			}
			return nil
		}
	}
	switch g.IntN(6) {
	case 0:
		return name + " != nil", func(f fields) *bool { _, ok := f[name]; return &ok }
	case 1:
		return fmt.Sprintf("%s %s %q", name, operator, quoted), ofText(func(t string) *bool { return holds(operator, strings.Compare(t, quoted)) })
	case 2:
		return fmt.Sprintf("lower(%s) contains %q", name, quoted), ofText(func(t string) *bool { return new(strings.Contains(strings.ToLower(t), quoted)) })
	case 3:
		return fmt.Sprintf("%s in [5, %q, -3]", name, quoted), ofText(func(t string) *bool {
			if x := fraction(t); x != nil || t == quoted {
				return new(t == quoted || x.RatString() == "5" || x.RatString() == "-3")
			}
			return nil
		})
	}
	leftText, left := g.number(1 + g.IntN(2))
	rightText, right := g.number(g.IntN(2))
	return leftText + operator + rightText, func(f fields) *bool {
		if x, y := left(f), right(f); x != nil && y != nil {
			return holds(operator, x.Cmp(y))
		}
		return nil
	}
}

func (g generator) condition(depth int) (string, plainTest) {
	if depth == 0 {
		return g.comparison()
	}
	leftText, left := g.condition(g.IntN(depth))
	rightText, right := g.condition(g.IntN(depth))
	operator := pick(g, "and", "or", "not")
	if operator == "not" {
		return "not (" + leftText + ")", func(f fields) *bool {
			if x := left(f); x != nil {
				return new(!*x)
			}
			return nil
		}
	}
	return fmt.Sprintf("(%s) %s (%s)", leftText, operator, rightText), func(f fields) *bool {
		switch x, y, isOr := left(f), right(f), operator == "or"; {
		case x != nil && *x == isOr, y != nil && *y == isOr:
			return &isOr
		case x != nil && y != nil:
			return new(!isOr)
		}
		return nil
	}
}

func TestAgainstAPlainEvaluator(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 0))}
	for range 1500 {
		where, plain := g.condition(g.IntN(4))
		var tags []string
		for range pick(g, 0, 0, 0, 2, 9) {
			tags = append(tags, pick(g, texts[1:12]...))
		}
		filter := compile(t, strings.Join(tags, ","), where)
		matcher := filter.Matcher()
		for range 20 {
			f, headers := fields{}, map[string]string{}
			for _, name := range fieldNames[:g.IntN(len(fieldNames)+1)] {
				text := pick(g, texts...)
				if header, ok := strings.CutPrefix(name, "h."); ok {
					f[name], headers[header] = text, text
				} else if text != "" {
					f[name] = text
				}
			}
			m, result := messageOf(f["key"], f["tag"], headers), plain(f)
			want := result != nil && *result && (tags == nil || slices.Contains(tags, f["tag"]))
			if matcher.Match(m) != want || want && !filter.MayMatch(batchOf(m)) {
				t.Fatalf("tag=%q where=%s on %q: want %t", tags, where, f, want)
			}
		}
	}
}

func TestIntegersAreExact(t *testing.T) {
	edges := []string{"0.5", "-2.5", "18446744073709551616", "-1e20"}
	for _, n := range []uint64{0, 1, 3, 1<<53 - 1, 1 << 53, 1<<53 + 1, math.MaxInt64, 1 << 63, math.MaxUint64 - 1, math.MaxUint64} {
		edges = append(edges, strconv.FormatUint(n, 10), "-"+strconv.FormatUint(n, 10))
	}
	for _, a := range edges {
		for _, b := range edges {
			x, _ := parseNumber([]byte(a))
			y, _ := parseNumber([]byte(b))
			p, q := fraction(a), fraction(b)
			if x.compare(y) != p.Cmp(q) {
				t.Errorf("%s against %s gives %d", a, b, x.compare(y))
			}
			results := map[string]*big.Rat{"+": new(big.Rat).Add(p, q), "-": new(big.Rat).Sub(p, q), "*": new(big.Rat).Mul(p, q)}
			if q.Sign() != 0 {
				results["/"] = new(big.Rat).Quo(p, q)
			}
			for operator, exact := range results {
				want, _ := parseNumber([]byte(exact.RatString()))
				fits := !x.isFloat && !y.isFloat && exact.IsInt() && !want.isFloat
				if got, ok := arithmetic[operator](x, y); fits && (!ok || got != want) {
					t.Errorf("%s %s %s gives %+v", a, operator, b, got)
				}
			}
		}
	}
}
