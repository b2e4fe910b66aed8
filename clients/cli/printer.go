package cli

import (
	"bufio"
	"encoding/base64"
	"io"
	"strconv"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

// format says how messages are printed. The zero value is each payload and a newline.
type format struct {
	json, raw bool
	exec      string // a command that takes each message instead
}

func (f *format) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print each message as a line of JSON")
	cmd.Flags().BoolVar(&f.raw, "raw", false, "print payloads with nothing between them")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
}

// printer writes messages, with no allocation or write for each. A message is out only after a flush
// that succeeds. It is for one goroutine at a time.
type printer struct {
	format
	out  *bufio.Writer
	line []byte
}

func newPrinter(out io.Writer, f format) *printer {
	return &printer{format: f, out: bufio.NewWriterSize(out, 64<<10)}
}

func (p *printer) print(r *imago.Record) error {
	if p.exec != "" {
		return execute(p.exec, r)
	}
	text := r.Payload
	if p.json {
		p.line = appendRecord(p.line[:0], r)
		text = p.line
	}
	if _, err := p.out.Write(text); err != nil || p.raw {
		return err
	}
	return p.out.WriteByte('\n')
}

func (p *printer) flush() error { return p.out.Flush() }

func appendRecord(dst []byte, r *imago.Record) []byte {
	dst = append(append(dst, `{"topic":"`...), r.Topic...) // a topic's name needs no escapes
	dst = strconv.AppendInt(append(dst, `","partition":`...), int64(r.Partition), 10)
	dst = strconv.AppendUint(append(dst, `,"offset":`...), r.Offset, 10)
	dst = append(r.Time().UTC().AppendFormat(append(dst, `,"time":"`...), protocol.TimeLayout), '"')
	for i, value := range [][]byte{r.Key, r.Tag, r.Message.ID} {
		if len(value) > 0 {
			dst = appendField(append(dst, ','), []string{"key", "tag", "id"}[i], value)
		}
	}
	if len(r.Headers) > 0 {
		dst = appendHeaders(dst, r.Headers)
	}
	return append(appendField(append(dst, ','), "payload", r.Payload), '}')
}

// appendHeaders writes a list, since a name may repeat.
func appendHeaders(dst []byte, headers imago.Headers) []byte {
	dst = append(dst, `,"headers":[`...)
	for name, value := range headers.All() {
		dst = appendField(append(dst, '{'), "name", name)
		dst = append(appendField(append(dst, ','), "value", value), "},"...)
	}
	dst[len(dst)-1] = ']'
	return dst
}

// appendField writes "name":"value", or "name_base64" for bytes that a JSON string cannot hold.
func appendField(dst []byte, name string, value []byte) []byte {
	dst = append(append(dst, '"'), name...)
	if !utf8.Valid(value) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), value), '"')
	}
	const hex = "0123456789abcdef"
	dst = append(dst, `":"`...)
	for _, c := range value {
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
