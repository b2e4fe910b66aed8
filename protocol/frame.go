package protocol

import (
	"bytes"
	"slices"
)

// Frame is one parsed request or reply. Its slices point into the parser's input and are valid only
// until the next frame is parsed; Clone keeps them.
type Frame struct {
	Verb    *Verb  // nil if Err is about the verb
	Tag     uint64 // from a leading @tag; 0 if there is none
	Args    [][]byte
	Options []Option
	Payload []byte // the payload, :text or rest of the line, by Verb.Body
	Err     *Error // why the line is refused

	size     int    // of the payload that follows the line, or noPayload
	unquoted []byte // backs the values that were quoted
}

const noPayload = -1

// Option is a name=value pair.
type Option struct{ Name, Value []byte }

// Option returns the value of the option with this name, in any letter case.
func (f *Frame) Option(name string) (value []byte, ok bool) {
	for i := range f.Options {
		if f.Options[i].Is(name) {
			return f.Options[i].Value, true
		}
	}
	return nil, false
}

// Is reports whether the option has this name, in any letter case.
func (o Option) Is(name string) bool { return equalFold(o.Name, name) }

// Header returns the name of the header that the option sets, if it is an h.<name> option.
func (o Option) Header() (name []byte, ok bool) {
	if len(o.Name) < 2 || !equalFold(o.Name[:2], "h.") {
		return nil, false
	}
	return o.Name[2:], true
}

// Clone returns a frame that stays valid.
func (f *Frame) Clone() *Frame {
	clone := &Frame{Verb: f.Verb, Tag: f.Tag, Err: f.Err, Payload: f.Payload, size: f.size}
	if len(f.Payload) <= MaxReused {
		clone.Payload = bytes.Clone(f.Payload)
	}
	clone.Args, clone.Options = slices.Clone(f.Args), slices.Clone(f.Options)
	for i, arg := range f.Args {
		clone.Args[i] = bytes.Clone(arg)
	}
	for i, option := range f.Options {
		clone.Options[i] = Option{bytes.Clone(option.Name), bytes.Clone(option.Value)}
	}
	return clone
}

// Append writes the frame out as a request, to be sent or passed on.
func (f *Frame) Append(dst []byte) []byte {
	line := NewLine(dst, f.Tag, f.Verb)
	for _, arg := range f.Args {
		line = line.Arg(string(arg))
	}
	if line = line.Options(f.Options); f.Verb.sized() {
		return line.Payload(f.Payload)
	}
	return line.End()
}
