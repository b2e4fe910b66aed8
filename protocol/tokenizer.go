package protocol

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// maxOptions is above what any verb can rightly carry.
const maxOptions = MaxHeaders + 16

// parseLine fills f from a line that has no line end and is not blank. Even when it refuses the
// line, f.size says how much payload follows.
func (g *Grammar) parseLine(line []byte, f *Frame) {
	f.Verb, f.Tag, f.Payload, f.size = nil, 0, nil, noPayload
	f.Args, f.Options, f.unquoted = f.Args[:0], f.Options[:0], f.unquoted[:0]

	var badTag *Error
	if line[0] == '@' && !g.Plain {
		var tag []byte
		tag, line = cutWord(line)
		if f.Tag, _ = parseUint(tag[1:]); f.Tag == 0 {
			badTag = Syntax.Errorf("the request tag %s must be @ and a number above 0", Excerpt(tag))
		}
	}
	if f.Verb, line, f.Err = g.cutVerb(line); f.Err != nil {
		return
	}
	if f.Verb.Body == LineBody {
		f.Payload, f.Err = line, badTag
		return
	}
	if f.Err = badTag; f.Err == nil {
		f.Err = g.parseOperands(line, f)
	}
	if f.Err != nil && f.Verb.sized() && f.Payload == nil {
		f.findRefusedPayload(line)
	}
}

func (g *Grammar) parseOperands(rest []byte, f *Frame) (err *Error) {
	v := f.Verb
	for len(rest) > 0 {
		if rest[0] == ':' && v.Body == PayloadBody && !g.Plain {
			f.Payload = rest[1:]
			break
		}
		var name, value []byte
		if g.Plain {
			value, rest = cutWord(rest)
		} else if name, value, rest, err = f.cutOperand(rest); err != nil {
			return err
		}
		switch {
		case name != nil:
			if len(f.Options) == maxOptions {
				return TooLarge.Errorf("the line has too many options; a message may have %d headers", MaxHeaders)
			}
			f.Options = append(f.Options, Option{name, value})
		case len(rest) == 0 && v.sized() && len(f.Args) >= v.requiredArgs():
			size, ok := parseUint(value)
			if !ok || size > math.MaxUint32 {
				return f.misused()
			}
			f.size = int(size)
		case len(f.Args) == len(v.Args):
			return f.misused()
		default:
			f.Args = append(f.Args, value)
		}
	}
	if len(f.Args) < v.requiredArgs() || v.sized() && f.size == noPayload && f.Payload == nil {
		return f.misused()
	}
	return f.checkOptions()
}

func (f *Frame) misused() *Error {
	if f.Verb == Pub {
		return Syntax.Errorf("end the line with the payload's size, or with :text as in PUB orders key=A17 :hello")
	}
	return Syntax.Errorf("write it as %s", f.Verb.Usage())
}

// checkOptions refuses an option that the verb lacks, or that is given twice.
func (f *Frame) checkOptions() *Error {
	if f.Verb.takesAnyOption() {
		return nil
	}
	var seen uint64
	for _, option := range f.Options {
		name := option.Name
		_, isHeader := option.Header()
		if isHeader {
			name = name[:2]
		}
		i := slices.IndexFunc(f.Verb.Options, func(known string) bool { return equalFold(name, known) })
		if i < 0 {
			return Syntax.Errorf("there is no option %s in %s", Excerpt(option.Name), f.Verb.Usage())
		}
		if seen&(1<<i) != 0 && !isHeader {
			return Syntax.Errorf("the option %s is given twice", Excerpt(name))
		}
		seen |= 1 << i
	}
	return nil
}

// findRefusedPayload works out whether a payload follows a refused line, since a payload must never
// be read as requests. The last number before any :text is taken for its size.
func (f *Frame) findRefusedPayload(operands []byte) {
	for rest := operands; len(rest) > 0; {
		var word []byte
		word, rest = cutRefusedOperand(rest)
		if word[0] == ':' && f.Verb.Body == PayloadBody {
			f.size = noPayload
			return
		}
		if slices.ContainsFunc(word, func(c byte) bool { return !isDigit(c) }) {
			continue
		}
		size, ok := parseUint(word)
		if !ok || size > math.MaxUint32 {
			f.Err = TooLarge.Errorf("the size %s is more than any payload can have", Excerpt(word)).fatal()
			return
		}
		f.size = int(size)
	}
}

// cutRefusedOperand is cutWord, except that a value in quotes that do close stays in one piece.
func cutRefusedOperand(text []byte) (word, rest []byte) {
	word, rest = cutWord(text)
	open := bytes.IndexByte(word, '"')
	if open < 0 || open > 0 && open != bytes.IndexByte(word, '=')+1 {
		return word, rest
	}
	for i := open + 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			end, after := cutWord(text[i:])
			return text[:i+len(end)], after
		}
	}
	return word, rest
}

// cutOperand takes an argument (name is nil) or an option off the front of text.
func (f *Frame) cutOperand(text []byte) (name, value, rest []byte, err *Error) {
	// A verb without options may have = in an argument, as AUTH has in a password.
	if len(f.Verb.Options) > 0 || len(f.Args) >= len(f.Verb.Args) {
		for i, c := range text {
			if c == '=' {
				name, text = text[:i], text[i+1:]
			}
			if c == '=' || c == '"' || isSpace(c) {
				break
			}
		}
	}
	if len(text) == 0 || text[0] != '"' {
		value, rest = cutWord(text)
		return name, value, rest, nil
	}
	value, rest, err = f.cutQuoted(text)
	return name, value, rest, err
}

func (f *Frame) cutQuoted(text []byte) (value, rest []byte, err *Error) {
	start := len(f.unquoted)
	for rest = text[1:]; len(rest) > 0 && rest[0] != '"'; {
		if rest[0] != '\\' {
			f.unquoted, rest = append(f.unquoted, rest[0]), rest[1:]
			continue
		}
		r, multibyte, tail, bad := strconv.UnquoteChar(unsafe.String(&rest[0], len(rest)), '"')
		if bad != nil {
			return nil, nil, Syntax.Errorf(`the escape at %s is unknown; write a backslash as \\`, Excerpt(rest))
		}
		if multibyte {
			f.unquoted = utf8.AppendRune(f.unquoted, r)
		} else {
			f.unquoted = append(f.unquoted, byte(r))
		}
		rest = rest[len(rest)-len(tail):]
	}
	if len(rest) == 0 || len(rest) > 1 && !isSpace(rest[1]) {
		return nil, nil, Syntax.Errorf("the value at %s must end with a quote and then a space", Excerpt(text))
	}
	return f.unquoted[start:], skipSpace(rest[1:]), nil
}

// cutWord splits text at its first run of spaces and tabs.
func cutWord(text []byte) (word, rest []byte) {
	for i, c := range text {
		if isSpace(c) {
			return text[:i], skipSpace(text[i:])
		}
	}
	return text, nil
}

func skipSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	return text
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

func parseUint(digits []byte) (n uint64, ok bool) {
	for _, c := range digits {
		if !isDigit(c) || n > (math.MaxUint64-uint64(c-'0'))/10 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	return n, len(digits) > 0
}

// isHTTP spots a web page's request, whose body could otherwise smuggle in verbs.
func isHTTP(line []byte) bool {
	_, rest := cutWord(line)
	_, rest = cutWord(rest)
	return strings.HasPrefix(string(rest[:min(len(rest), 5)]), "HTTP/")
}
