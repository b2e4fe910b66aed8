package node

import (
	"bytes"
	"encoding/hex"
	"unicode"
	"unicode/utf8"

	"github.com/imagomq/imago/protocol"
)

// How many bytes of one payload, key or header the console shows.
const (
	maxShownText = 16 << 10
	maxShownHex  = 1 << 10
)

// shownMessage is a MSG as the console shows it.
type shownMessage struct {
	Partition int          `json:"partition"`
	Offset    uint64       `json:"offset"`
	Fields    []shownField `json:"fields"` // time, key, tag, id and h.<name>, as on the MSG line
	Payload   shownBytes   `json:"payload"`
}

type shownField struct {
	Name string `json:"name"`
	shownBytes
}

// shownBytes is the start of some bytes: as they are if they are text, and otherwise in hex.
type shownBytes struct {
	Text string `json:"text"`
	Hex  bool   `json:"hex,omitempty"`
	Cut  bool   `json:"cut,omitempty"`
	Size int    `json:"size"` // of the whole
}

func showMessage(f *protocol.Frame) shownMessage {
	o := f.Operands()
	m := shownMessage{Partition: o.Partition(1), Offset: o.Arg(2, 1<<64-1), Payload: show(f.Payload)}
	for _, option := range f.Options {
		m.Fields = append(m.Fields, shownField{string(option.Name), show(option.Value)})
	}
	return m
}

func show(whole []byte) shownBytes {
	end := min(len(whole), maxShownText)
	for end < len(whole) && end > maxShownText-utf8.UTFMax && !utf8.RuneStart(whole[end]) {
		end--
	}
	if start := whole[:end]; utf8.Valid(start) && !bytes.ContainsFunc(start, isBinary) {
		return shownBytes{Text: string(start), Cut: end < len(whole), Size: len(whole)}
	}
	end = min(len(whole), maxShownHex)
	return shownBytes{Text: hex.EncodeToString(whole[:end]), Hex: true, Cut: end < len(whole), Size: len(whole)}
}

func isBinary(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' }
