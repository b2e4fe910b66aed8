package filter

import (
	"unicode"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"

	"github.com/imagomq/imago/protocol"
)

// value gives text or a number, which is unknown if ok is false.
type value[T []byte | number] func(*Matcher) (_ T, ok bool)

// operand is a compiled value. It has text or number, or after a mistake neither.
type operand struct {
	node    ast.Node
	text    value[[]byte]
	number  value[number]
	quoted  bool                // it is text that is never read as a number
	present func(*Matcher) bool // for key, tag and headers
}

const fieldHint = `use key, tag, h.name or h["odd-name"], and put text in quotes`

var arithmetic = map[string]func(a, b number) (number, bool){
	"+": number.add, "-": number.subtract, "*": number.multiply, "/": number.divide, "%": number.remainder,
}

func (c *compiler) operand(node ast.Node) operand {
	o := c.buildOperand(node)
	o.node = node
	return o
}

func (c *compiler) buildOperand(node ast.Node) operand {
	if x, ok := numberLiteral(node); ok {
		return operand{number: func(*Matcher) (number, bool) { return x, true }}
	}
	switch n := node.(type) {
	case *ast.StringNode:
		text := []byte(n.Value)
		return operand{quoted: true, text: func(*Matcher) ([]byte, bool) { return text, true }}
	case *ast.IdentifierNode:
		return c.field(n)
	case *ast.ChainNode:
		return c.operand(n.Node)
	case *ast.MemberNode:
		return c.header(n)
	case *ast.BuiltinNode:
		return c.call(n)
	case *ast.CallNode:
		c.fail(n, "the only functions are len, lower and upper")
	case *ast.UnaryNode:
		if !isNot(n) {
			zero := func(*Matcher) (number, bool) { return number{}, true }
			return calculate(arithmetic[n.Operator], zero, c.number(n.Node))
		}
		c.fail(n, "put what is negated in brackets: not (a == b)")
	case *ast.BinaryNode:
		if operate, ok := arithmetic[n.Operator]; ok {
			return calculate(operate, c.number(n.Left), c.number(n.Right))
		}
		if n.Operator == "??" {
			return c.withDefault(n)
		}
		c.fail(n, "a filter cannot use the result of %s as text or a number", n.Operator)
	case *ast.BoolNode:
		c.fail(n, "headers are text: put '%t' in quotes", n.Value)
	default:
		c.fail(n, "a filter cannot use this here; %s", fieldHint)
	}
	return operand{}
}

func numberLiteral(node ast.Node) (number, bool) {
	switch n := node.(type) {
	case *ast.IntegerNode:
		return integer(false, uint64(n.Value)), true // the parser gives the sign as an operator
	case *ast.FloatNode:
		return float(n.Value)
	case *ast.UnaryNode:
		if n.Operator == "-" {
			x, ok := numberLiteral(n.Node)
			return x.negate(), ok
		}
	}
	return number{}, false
}

func (c *compiler) text(node ast.Node) value[[]byte]   { return c.asText(c.operand(node)) }
func (c *compiler) number(node ast.Node) value[number] { return c.asNumber(c.operand(node)) }

func (c *compiler) asText(o operand) value[[]byte] {
	if o.text == nil {
		c.fail(o.node, "this is a number, and text is needed")
	}
	return o.text
}

func (c *compiler) asNumber(o operand) value[number] {
	if o.quoted {
		c.fail(o.node, "this is text, and a number is needed; write it without quotes")
	}
	if o.text == nil {
		return o.number
	}
	return func(m *Matcher) (number, bool) {
		text, _ := o.text(m) // missing text is empty, which is no number
		return parseNumber(text)
	}
}

func (c *compiler) field(n *ast.IdentifierNode) operand {
	var text value[[]byte]
	switch n.Value {
	case "key":
		c.reads, text = c.reads|protocol.HasKeys, func(m *Matcher) ([]byte, bool) { return m.key, true }
	case "tag":
		c.reads, text = c.reads|protocol.HasTags, func(m *Matcher) ([]byte, bool) { return m.tag, true }
	default:
		c.fail(n, "%s is not a field; %s", protocol.Excerpt(n.Value), fieldHint)
		return operand{}
	}
	return operand{text: text, present: func(m *Matcher) bool {
		t, _ := text(m)
		return len(t) > 0
	}}
}

func isHeaders(node ast.Node) bool {
	name, ok := node.(*ast.IdentifierNode)
	return ok && name.Value == "h"
}

func (c *compiler) header(n *ast.MemberNode) operand {
	if !isHeaders(n.Node) {
		c.operand(n.Node)
		c.fail(n, "only h has parts; %s", fieldHint)
		return operand{}
	}
	property, ok := n.Property.(*ast.StringNode)
	if !ok {
		c.fail(n.Property, "put the header's name in quotes")
		return operand{}
	}
	c.reads |= protocol.HasHeaders
	name := property.Value
	return operand{
		text: func(m *Matcher) ([]byte, bool) { return m.headers.Get(name) },
		present: func(m *Matcher) bool {
			_, ok := m.headers.Get(name)
			return ok
		},
	}
}

func (c *compiler) withDefault(n *ast.BinaryNode) operand {
	field, fallback := c.operand(n.Left), c.operand(n.Right)
	if field.present == nil {
		c.fail(n, "only key, tag or a header can be missing; for several defaults, write a ?? (b ?? c)")
	}
	if fallback.text == nil {
		return operand{number: either(field.present, c.asNumber(field), fallback.number)}
	}
	return operand{text: either(field.present, field.text, fallback.text)}
}

func either[T []byte | number](present func(*Matcher) bool, field, fallback value[T]) value[T] {
	return func(m *Matcher) (T, bool) {
		if present(m) {
			return field(m)
		}
		return fallback(m)
	}
}

func calculate(operate func(a, b number) (number, bool), left, right value[number]) operand {
	return operand{number: func(m *Matcher) (number, bool) {
		if x, ok := left(m); ok {
			if y, ok := right(m); ok {
				return operate(x, y)
			}
		}
		return number{}, false
	}}
}

func (c *compiler) call(n *ast.BuiltinNode) operand {
	convert := map[string]func(rune) rune{"lower": unicode.ToLower, "upper": unicode.ToUpper}[n.Name]
	if convert == nil && n.Name != "len" || len(n.Arguments) != 1 {
		c.fail(n, "the only functions are len, lower and upper, each of one text")
		return operand{}
	}
	if c.calls++; c.calls > MaxCalls {
		c.fail(n, "the expression calls more than %d functions; shorten it", MaxCalls)
	}
	argument := c.text(n.Arguments[0])
	if convert == nil {
		return operand{number: func(m *Matcher) (number, bool) {
			text, ok := argument(m)
			return integer(false, uint64(utf8.RuneCount(text))), ok
		}}
	}
	return operand{text: func(m *Matcher) ([]byte, bool) {
		text, ok := argument(m)
		return m.convert(text, convert), ok
	}}
}

// convert is bytes.Map into the scratch buffer. It keeps bytes that are not UTF-8, so that two
// different ones stay different.
func (m *Matcher) convert(text []byte, convert func(rune) rune) []byte {
	start := len(m.scratch)
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError {
			m.scratch = append(m.scratch, text[:size]...)
		} else {
			m.scratch = utf8.AppendRune(m.scratch, convert(r))
		}
		text = text[size:]
	}
	return m.scratch[start:]
}
