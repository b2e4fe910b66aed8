package protocol

import "bytes"

// Parser turns a stream of bytes into requests. It gives the same frames however the stream is
// split, and once warm it allocates only for an error or a payload above MaxReused. A request that
// arrives whole is not copied.
type Parser struct {
	Grammar    *Grammar // may be changed between frames
	MaxPayload int

	frame   Frame
	state   parserState
	started bool   // a line has been read
	lineEnd string // what must follow the payload
	line    []byte // a line that came in pieces, or whose payload is still coming
	payload []byte // a payload that came in pieces, with its line end
	missing int    // bytes of payload and line end still to come
}

type parserState uint8

const (
	inLine parserState = iota
	inPayload
	inRefusedPayload
	lost // after a fatal error, nothing more is parsed
)

var byteOrderMark = []byte("\uFEFF")

// Next consumes input up to the end of one request, and returns it with the input that is left. If
// the input runs out first it returns nil, having kept what it needs. The frame is valid until the
// next call, as long as the input is. A refused request is a frame with Err set.
func (p *Parser) Next(input []byte) (frame *Frame, rest []byte) {
	for len(input) > 0 {
		var complete bool
		switch p.state {
		case inLine:
			input, complete = p.readLine(input)
		case inPayload:
			input, complete = p.readPayload(input)
		case inRefusedPayload:
			input, complete = p.skipPayload(input)
		case lost:
			return nil, nil
		}
		if complete {
			if p.frame.Err != nil && p.frame.Err.Fatal {
				p.state = lost
			}
			return &p.frame, input
		}
	}
	return nil, nil
}

// MidRequest reports whether part of a request has come and the rest has not.
func (p *Parser) MidRequest() bool {
	return p.state == inPayload || p.state == inRefusedPayload || p.state == inLine && len(p.line) > 0
}

// Unfinished is for when the input has ended. It returns the refusal of a request that was cut short
// and has had no other, or nil.
func (p *Parser) Unfinished() *Frame {
	switch {
	case p.state == inPayload:
		return &Frame{Tag: p.frame.Tag, Err: Syntax.Errorf(
			"the input ended %d bytes short of the payload and its line end, so nothing was stored", p.missing).fatal()}
	case p.state == inLine && len(bytes.TrimSpace(bytes.TrimPrefix(p.line, byteOrderMark))) > 0:
		return &Frame{Err: Syntax.Errorf("the input ended within a line, which was not carried out; end each request with a newline").fatal()}
	}
	return nil
}

// Awaited is the size of the payload being gathered, or 0. The call of Next that reads a request's
// line takes memory only in proportion to its input; room for the whole is made by the call after.
func (p *Parser) Awaited() int {
	if p.state != inPayload {
		return 0
	}
	return p.frame.size
}

// Release lets go of the last frame and its buffers, so that an idle connection holds none.
func (p *Parser) Release() {
	if p.state == inPayload {
		return
	}
	FreeBuffer(p.payload)
	p.payload = nil
	// These point into the input, and would keep all of it alive.
	f := &p.frame
	f.Payload = nil
	clear(f.Args[:cap(f.Args)])
	clear(f.Options[:cap(f.Options)])
	const small = 256
	if !p.MidRequest() && (cap(p.line) > small || cap(f.unquoted) > small) {
		p.line, p.frame = nil, Frame{}
	}
}

func (p *Parser) readLine(input []byte) (rest []byte, complete bool) {
	end := bytes.IndexByte(input, '\n') + 1
	found := end > 0
	if !found {
		end = len(input)
	}
	if len(p.line)+end > MaxLine {
		p.frame = Frame{Err: TooLarge.Errorf("the line is over %d bytes; send a long payload by its size", MaxLine).fatal()}
		return nil, true
	}
	line, rest := input[:end], input[end:]
	if !found || len(p.line) > 0 {
		p.line = append(p.line, line...)
		if !found {
			return nil, false
		}
		line, p.line = p.line, p.line[:0]
	}
	if line = p.trim(line); len(line) == 0 {
		return rest, false
	}

	f := &p.frame
	p.Grammar.parseLine(line, f)
	if !p.started && isHTTP(line) {
		f.Err = Syntax.Errorf("this port does not speak HTTP").fatal()
	}
	p.started = true
	if f.size == noPayload {
		return rest, true
	}
	return p.startPayload(line, rest)
}

// trim strips a line of all that does not count, and notes how it ended.
func (p *Parser) trim(line []byte) []byte {
	line, p.lineEnd = line[:len(line)-1], "\n"
	if len(line) > 0 && line[len(line)-1] == '\r' {
		line, p.lineEnd = line[:len(line)-1], "\r\n"
	}
	return skipSpace(bytes.TrimPrefix(line, byteOrderMark))
}

func (p *Parser) startPayload(line, input []byte) (rest []byte, complete bool) {
	f := &p.frame
	what, limit := "payload", p.MaxPayload
	if f.Verb.Body == BatchBody {
		what, limit = "batch", MaxBatch(p.MaxPayload)
	}
	if f.Err == nil && f.size > limit {
		f.Err = oversized(what, f.size, limit)
	}
	p.missing = f.size + len(p.lineEnd)
	if f.Err != nil {
		p.state = inRefusedPayload
		return input, true
	}
	if len(input) >= p.missing {
		p.finishPayload(input[:p.missing])
		return input[p.missing:], true
	}
	// The frame must outlast this input, so it is parsed again from a copy.
	p.line = append(p.line[:0], line...)
	p.Grammar.parseLine(p.line, f)
	p.line = p.line[:0]
	if len(input) >= p.missing/4 {
		p.reserve(p.missing) // so much has come that the size is no empty claim
	} else {
		p.reserve(len(input))
	}
	p.payload = append(p.payload[:0], input...)
	p.missing -= len(input)
	p.state = inPayload
	return nil, false
}

func (p *Parser) reserve(total int) {
	if cap(p.payload) >= total {
		return
	}
	var whole []byte
	if total > MaxReused {
		whole = make([]byte, 0, total) // its session may keep it
	} else {
		whole = NewBuffer(total)[:0]
	}
	whole = append(whole, p.payload...)
	FreeBuffer(p.payload)
	p.payload = whole
}

func (p *Parser) readPayload(input []byte) (rest []byte, complete bool) {
	p.reserve(len(p.payload) + p.missing)
	n := min(p.missing, len(input))
	p.payload = append(p.payload, input[:n]...)
	if p.missing -= n; p.missing > 0 {
		return nil, false
	}
	p.finishPayload(p.payload)
	p.payload, p.state = Reuse(p.payload), inLine
	return input[n:], true
}

func (p *Parser) finishPayload(withLineEnd []byte) {
	f := &p.frame
	if string(withLineEnd[f.size:]) != p.lineEnd {
		f.Err = p.misframed()
		return
	}
	f.Payload = withLineEnd[:f.size:f.size]
}

// skipPayload drops the payload of a request that has had its error.
func (p *Parser) skipPayload(input []byte) (rest []byte, complete bool) {
	n := min(max(p.missing-len(p.lineEnd), 0), len(input))
	input, p.missing = input[n:], p.missing-n
	for ; len(input) > 0 && p.missing > 0; input, p.missing = input[1:], p.missing-1 {
		if input[0] != p.lineEnd[len(p.lineEnd)-p.missing] {
			p.frame = Frame{Err: p.misframed()}
			return nil, true
		}
	}
	if p.missing == 0 {
		p.state = inLine
	}
	return input, false
}

func (p *Parser) misframed() *Error {
	return Syntax.Errorf("the %d bytes of payload are not followed by %q, as their request was; a size counts bytes",
		p.frame.size, p.lineEnd).fatal()
}
