package protocol

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

// anyOption lets a reply carry fields that an older client has not heard of.
var anyOption = []string{"*"}

func (v *Verb) takesAnyOption() bool { return len(v.Options) == 1 && v.Options[0] == anyOption[0] }

// The lines that a broker sends. OK, Err and Pong end a reply; Greeting may come at any time.
var (
	OK       = &Verb{Name: "+OK", Options: anyOption}
	Err      = &Verb{Name: "-ERR", Body: LineBody}
	Pong     = &Verb{Name: "PONG"}
	Msg      = &Verb{Name: "MSG", Args: []string{"topic", "partition", "offset"}, Options: anyOption, Body: PayloadBody}
	Batches  = &Verb{Name: "BATCH", Args: []string{"topic", "partition"}, Options: anyOption, Body: BatchBody}
	File     = &Verb{Name: "FILE", Args: []string{"path"}, Options: anyOption, Body: BatchBody}
	Stream   = &Verb{Name: "STREAM", Body: BatchBody} // from a master to a replica
	Row      = &Verb{Name: "ROW", Body: LineBody}
	Comment  = &Verb{Name: "#", Body: LineBody}
	Greeting = &Verb{Name: "INFO", Body: LineBody}

	replies = &Grammar{Verbs: []*Verb{OK, Batches, Msg, Err, Pong, Row, File, Stream, Comment, Greeting}}
)

// AppendError appends a -ERR line.
func AppendError(dst []byte, tag uint64, e *Error) []byte {
	line := NewLine(dst, tag, Err).Arg(string(e.Code))
	if e.Code == OutOfRange {
		line = line.Uint("first", e.First)
	}
	if e.Code == OutOfRange || e.Next > 0 {
		line = line.Uint("next", e.Next)
	}
	if e.MaybeStored {
		line = line.Text("stored", "maybe")
	}
	oneLine := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, e.Text)
	return append(append(line, ' '), oneLine...).End()
}

// AppendJSON appends a ROW or INFO line. The value is one of this package's report types, or a
// struct like them, which always encode.
func AppendJSON[T any](dst []byte, tag uint64, verb *Verb, value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return append(append(NewLine(dst, tag, verb), ' '), encoded...).End()
}

func parseError(text []byte) *Error {
	code, rest := cutWord(text)
	e := &Error{Code: Code(code)}
	for {
		word, after := cutWord(rest)
		name, value, _ := bytes.Cut(word, []byte("="))
		number, isNumber := parseUint(value)
		switch {
		case string(name) == "first" && isNumber:
			e.First = number
		case string(name) == "next" && isNumber:
			e.Next = number
		case string(word) == "stored=maybe":
			e.MaybeStored = true
		default:
			e.Text = string(rest)
			return e
		}
		rest = after
	}
}

// ReplyReader reads what a broker sends.
type ReplyReader struct {
	// Allocate, if set, supplies the buffer for each payload, of exactly the size asked for.
	Allocate func(size int) []byte

	in    *bufio.Reader
	line  []byte
	frame Frame
}

// maxReplyLine has room for the ROW of a topic with MaxPartitions.
const maxReplyLine = 32 << 20

// NewReplyReader reads replies from r.
func NewReplyReader(r io.Reader) *ReplyReader {
	return &ReplyReader{in: bufio.NewReaderSize(r, 16<<10)}
}

// Buffered is the number of bytes that can be parsed without waiting.
func (r *ReplyReader) Buffered() int { return r.in.Buffered() }

// Next reads one line and its payload. A -ERR line is a frame with Err set. The frame is valid
// until the next call, except that the payload of a MSG, BATCH or FILE is the caller's to keep.
func (r *ReplyReader) Next() (*Frame, error) {
	line, err := r.readLine()
	if err != nil {
		return nil, err
	}
	f := &r.frame
	if replies.parseLine(line, f); f.Err != nil || f.size > 2*MaxBatch(MaxPayload) {
		return nil, fmt.Errorf("the reply %s is not imago's", Excerpt(line))
	}
	if f.Verb == Err {
		f.Err = parseError(f.Payload)
	}
	if f.size == noPayload {
		return f, nil
	}
	if r.Allocate != nil {
		f.Payload = r.Allocate(f.size)
	} else {
		f.Payload = make([]byte, f.size)
	}
	if _, err := io.ReadFull(r.in, f.Payload); err != nil {
		return nil, err
	}
	if end, err := r.in.Peek(len(LineEnd)); err != nil {
		return nil, err
	} else if string(end) != LineEnd {
		return nil, fmt.Errorf("the payload of %s is not of the size given", Excerpt(line))
	}
	_, err = r.in.Discard(len(LineEnd))
	return f, err
}

func (r *ReplyReader) readLine() ([]byte, error) {
	r.line = Reuse(r.line)
	for len(r.line) <= maxReplyLine {
		part, err := r.in.ReadSlice('\n')
		r.line = append(r.line, part...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if line := bytes.TrimSpace(r.line); len(line) > 0 {
			return slices.Clip(line), nil
		}
		r.line = r.line[:0]
	}
	return nil, fmt.Errorf("a reply is longer than %d bytes", maxReplyLine)
}
