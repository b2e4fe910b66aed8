package filter

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/parser/lexer"

	"github.com/imagomq/imago/protocol"
)

// Limits on one expression. With no loops, they bound the cost of a message by the size of its fields.
const (
	MaxLength = 8 << 10 // bytes
	MaxNodes  = 1024    // names, values and operators
	MaxCalls  = 16      // of len, lower and upper

	// All the regular expressions together have so many bytes, and so many steps once their
	// counted repeats are written out.
	MaxPatternLength = 512
	MaxPatternSteps  = 256
)

// expression is a compiled where option.
type expression struct {
	source      string
	test        condition
	reads       protocol.Flags
	matchesBare bool // a message that has none of the fields read
}

func compileExpression(source string) (*expression, error) {
	if len(source) > MaxLength {
		return nil, protocol.BadFilter.Errorf("where has %d bytes, and the limit is %d", len(source), MaxLength)
	}
	tree, err := parser.ParseWithConfig(source, &conf.Config{MaxNodes: MaxNodes})
	if err != nil {
		return nil, refuse(source, err)
	}
	var c compiler
	test := c.condition(tree.Node)
	if c.mistake != nil {
		return nil, refuse(source, c.mistake)
	}
	return &expression{source: strings.TrimSpace(source), test: test, reads: c.reads, matchesBare: test(new(Matcher)) == yes}, nil
}

func refuse(source string, err error) error {
	mistake, ok := errors.AsType[*file.Error](err)
	if !ok {
		mistake = &file.Error{Message: err.Error()}
	}
	if strings.Contains(mistake.Message, "maximum allowed nodes") {
		mistake.Message = fmt.Sprintf("the expression has more than %d parts; shorten it", MaxNodes)
	}
	characters := []rune(source)
	at := max(0, min(mistake.From, len(characters)))
	return protocol.BadFilter.Errorf("where, at character %d (%s): %s",
		at+1, protocol.Excerpt(string(characters[at:])), printable(mistake.Message))
}

// printable makes a library's message, which may quote the user, short and safe for a reply line.
func printable(message string) string {
	const most = 200
	quoted := strconv.Quote(message[:min(len(message), most)])
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

func (e *expression) equal(other *expression) bool {
	if e == nil || other == nil {
		return e == other
	}
	return e.source == other.source || slices.EqualFunc(e.tokens(), other.tokens(), func(a, b lexer.Token) bool {
		return a.Kind == b.Kind && a.Value == b.Value
	})
}

func (e *expression) tokens() []lexer.Token {
	tokens, _ := lexer.Lex(file.NewSource(e.source)) // it has been parsed
	return tokens
}

// compiler turns a syntax tree into closures. After a mistake they are not fit to run.
type compiler struct {
	mistake *file.Error // the first
	reads   protocol.Flags

	calls, patternLength, patternSteps int
}

func (c *compiler) fail(at ast.Node, format string, args ...any) {
	if c.mistake == nil {
		c.mistake = &file.Error{Location: at.Location(), Message: fmt.Sprintf(format, args...)}
	}
}
