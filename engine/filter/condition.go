package filter

import (
	"bytes"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/expr-lang/expr/ast"

	"github.com/imagomq/imago/protocol"
)

// truth is ordered so that "and" is min, "or" is max and "not" is negation.
type truth int8

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

type condition func(*Matcher) truth

// orderings gives each comparison's result when its left side is less, equal and greater.
var orderings = map[string][3]truth{
	"==": {no, yes, no}, "!=": {yes, no, yes},
	"<": {yes, no, no}, "<=": {yes, yes, no},
	">": {no, no, yes}, ">=": {no, yes, yes},
}

var textTests = map[string]func(text, part []byte) bool{
	"contains": bytes.Contains, "startsWith": bytes.HasPrefix, "endsWith": bytes.HasSuffix,
}

func (c *compiler) condition(node ast.Node) condition {
	switch n := node.(type) {
	case *ast.BoolNode:
		result := truthOf(n.Value)
		return func(*Matcher) truth { return result }
	case *ast.UnaryNode:
		if isNot(n) {
			return not(c.condition(n.Node))
		}
	case *ast.BinaryNode:
		if test := c.binaryCondition(n); test != nil {
			return test
		}
	}
	c.operand(node) // an unknown name is the better thing to report
	c.fail(node, "a condition is needed here, such as h.name == 'value' or h.name != nil")
	return nil
}

func isNot(n *ast.UnaryNode) bool { return n.Operator == "not" || n.Operator == "!" }

func not(test condition) condition { return func(m *Matcher) truth { return -test(m) } }

func (c *compiler) binaryCondition(n *ast.BinaryNode) condition {
	switch n.Operator {
	case "and", "&&":
		return join(c.condition(n.Left), c.condition(n.Right), no)
	case "or", "||":
		return join(c.condition(n.Left), c.condition(n.Right), yes)
	case "in":
		return c.membership(n)
	case "matches":
		return testOne(c.text(n.Left), c.pattern(n.Right).Match)
	}
	if test, ok := textTests[n.Operator]; ok {
		return testBoth(c.text(n.Left), c.text(n.Right), func(a, b []byte) truth { return truthOf(test(a, b)) })
	}
	if _, ok := orderings[n.Operator]; ok {
		return c.comparison(n)
	}
	return nil
}

// join is "or" if yes decides it, and "and" if no does.
func join(left, right condition, decisive truth) condition {
	return func(m *Matcher) truth {
		first := left(m)
		if first == decisive {
			return first
		}
		return max(first*decisive, right(m)*decisive) * decisive
	}
}

func testOne[T []byte | number](operand value[T], test func(T) bool) condition {
	return func(m *Matcher) truth {
		if x, ok := operand(m); ok {
			return truthOf(test(x))
		}
		return unknown
	}
}

func testBoth[T []byte | number](left, right value[T], test func(a, b T) truth) condition {
	return func(m *Matcher) truth {
		if a, ok := left(m); ok {
			if b, ok := right(m); ok {
				return test(a, b)
			}
		}
		return unknown
	}
}

func (c *compiler) comparison(n *ast.BinaryNode) condition {
	isEquality := n.Operator == "==" || n.Operator == "!="
	if field := besideNil(n); field != nil && isEquality {
		if n.Operator == "==" {
			return not(c.presence(field))
		}
		return c.presence(field)
	}
	left, right, results := c.operand(n.Left), c.operand(n.Right), orderings[n.Operator]
	switch {
	case left.text == nil || right.text == nil:
		return testBoth(c.asNumber(left), c.asNumber(right), func(a, b number) truth { return results[1+a.compare(b)] })
	case isEquality || left.quoted || right.quoted:
		return testBoth(left.text, right.text, func(a, b []byte) truth { return results[1+bytes.Compare(a, b)] })
	}
	return testBoth(left.text, right.text, func(a, b []byte) truth {
		if x, ok := parseNumber(a); ok {
			if y, ok := parseNumber(b); ok {
				return results[1+x.compare(y)]
			}
		}
		return results[1+bytes.Compare(a, b)]
	})
}

// besideNil returns the other side of n, if one is nil.
func besideNil(n *ast.BinaryNode) ast.Node {
	if _, ok := n.Right.(*ast.NilNode); ok {
		return n.Left
	}
	if _, ok := n.Left.(*ast.NilNode); ok {
		return n.Right
	}
	return nil
}

func (c *compiler) presence(field ast.Node) condition {
	o := c.operand(field)
	if o.present == nil {
		c.fail(field, "only key, tag or a header can be missing")
	}
	return func(m *Matcher) truth { return truthOf(o.present(m)) }
}

// membership treats "x in [a, b]" as "x == a or x == b".
func (c *compiler) membership(n *ast.BinaryNode) condition {
	if isHeaders(n.Right) {
		return c.presence(&ast.MemberNode{Node: n.Right, Property: n.Left})
	}
	left := c.operand(n.Left)
	texts, numbers := c.list(n.Right)
	test := condition(func(*Matcher) truth { return no })
	if len(texts) > 0 {
		set := newTextSet(texts)
		test = testOne(c.asText(left), set.has)
	}
	if len(numbers) == 0 {
		return test
	}
	slices.SortFunc(numbers, number.compare)
	return join(test, testOne(c.asNumber(left), func(x number) bool {
		_, found := slices.BinarySearchFunc(numbers, x, number.compare)
		return found
	}), yes)
}

func (c *compiler) list(node ast.Node) (texts []string, numbers []number) {
	list, ok := node.(*ast.ArrayNode)
	if !ok {
		c.fail(node, "in needs a list, such as ['a', 'b']; for a range, use >= and <=")
		return nil, nil
	}
	for _, item := range list.Nodes {
		if text, ok := item.(*ast.StringNode); ok {
			texts = append(texts, text.Value)
		} else if x, ok := numberLiteral(item); ok {
			numbers = append(numbers, x)
		} else {
			c.fail(item, "a list holds only quoted text and numbers")
		}
	}
	return texts, numbers
}

func (c *compiler) pattern(node ast.Node) *regexp.Regexp {
	quoted, ok := node.(*ast.StringNode)
	if !ok {
		c.fail(node, "matches needs a quoted regular expression")
		return nil
	}
	if c.patternLength += len(quoted.Value); c.patternLength > MaxPatternLength {
		c.fail(node, "the regular expressions have more than %d bytes; shorten them", MaxPatternLength)
		return nil
	}
	if tree, err := syntax.Parse(quoted.Value, syntax.Perl); err == nil {
		if c.patternSteps += steps(tree); c.patternSteps > MaxPatternSteps {
			c.fail(node, "the regular expressions have more than %d steps; use + or * for a long repeat", MaxPatternSteps)
			return nil
		}
	}
	pattern, err := regexp.Compile(quoted.Value)
	if err != nil {
		c.fail(node, "%s is not a regular expression: %v", protocol.Excerpt(quoted.Value), err)
	}
	return pattern
}

// steps is about the size of a regular expression's program, which is its worst cost for each byte.
func steps(re *syntax.Regexp) int {
	if re.Op == syntax.OpLiteral {
		return len(re.Rune)
	}
	inner := 0
	for _, sub := range re.Sub {
		inner += steps(sub)
	}
	if re.Op == syntax.OpRepeat {
		inner *= max(re.Min, re.Max, 1)
	}
	return 1 + inner
}
