package protocol

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

const conversation = "INFO {\"max_payload\":1}\r\n+OK partition=0 new=\"a b\"\r\n\r\n@4 MSG t 0 9 key=k 7\r\n+OK\r\n\r\n\r\n" +
	"BATCH t 1 2\r\nab\r\nPONG\r\n# note\r\n@4 -ERR no_topic create it\r\n"

func TestReplyReader(t *testing.T) {
	r := NewReplyReader(iotest.OneByteReader(strings.NewReader(conversation)))
	for _, want := range []string{
		`INFO <{"max_payload":1}>`, "+OK partition=[0] new=[a b]", "@4 MSG [t] [0] [9] key=[k] <+OK\r\n\r\n>",
		"BATCH [t] [1] <ab>", "PONG", "# <note>", "@4 !no_topic",
	} {
		if f, err := r.Next(); err != nil || describe(f) != want {
			t.Fatalf("got %+v and %v, want %q", f, err, want)
		}
	}
	if _, err := r.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("got %v at the end", err)
	}
}

func TestReplyReaderRefusesWhatIsNotAReply(t *testing.T) {
	for _, input := range []string{
		"HTTP/1.1 400 Bad Request\r\n", "MSG t 0 0\r\n", "MSG t 0 0 2\r\nhello\r\n", "MSG t 0 0 5\r\nhe", "+OK", "MSG t 0 0 4294967295\r\n",
	} {
		if f, err := NewReplyReader(strings.NewReader(input)).Next(); err == nil {
			t.Errorf("%q was read as %q", input, describe(f))
		}
	}
}

func readReply(t *testing.T, reply []byte) *Frame {
	t.Helper()
	f, err := NewReplyReader(bytes.NewReader(reply)).Next()
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestErrorsRoundTrip(t *testing.T) {
	for _, want := range []Error{
		{Code: Syntax, Text: `a "quoted" word=1`},
		{Code: OutOfRange, First: 0, Next: 7, Text: "read from first"},
		{Code: Corrupt, Next: 9, Text: "skip it"},
		{Code: Storage, MaybeStored: true, Text: "retry"},
	} {
		if got := readReply(t, AppendError(nil, 3, &want)).Err; *got != want || !errors.Is(got, want.Code) {
			t.Errorf("got %+v, want %+v", *got, want)
		}
	}
	if got := string(AppendError(nil, 0, Denied.Errorf("a\r\n+OK"))); got != "-ERR denied a  +OK\r\n" {
		t.Errorf("a line end in an error gave %q", got)
	}
}

func TestReceipt(t *testing.T) {
	want := Receipt{Partition: 3, Offset: 100, Time: 1798876800123, Repeats: []Repeat{{0, 7}, {2, 9}}}
	got, err := ParseReceipt(readReply(t, NewLine(nil, 0, OK).Receipt(&want).End()))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v and %v", got, err)
	}
	for i, want := range []uint64{7, 100, 9, 101} {
		if offset, duplicate := got.Position(i); offset != want || duplicate != (want < 100) {
			t.Errorf("message %d is at %d, duplicate=%v", i, offset, duplicate)
		}
	}
	if _, err := ParseReceipt(readReply(t, []byte("+OK repeats=1\r\n"))); err == nil {
		t.Error("a repeat without an offset was accepted")
	}
}

func FuzzReplyReader(f *testing.F) {
	f.Add(conversation)
	f.Add("+OK partition=1 offset=2 repeats=0:1\r\n-ERR out_of_range first=1 next=2 x\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		read := func(from io.Reader) (frames []string) {
			r := NewReplyReader(from)
			// A payload that is longer than the input fails either way, so it need not be allocated.
			r.Allocate = func(size int) []byte { return make([]byte, min(size, len(input))) }
			for frame, err := r.Next(); err == nil; frame, err = r.Next() {
				_, _ = ParseReceipt(frame)
				frames = append(frames, describe(frame))
			}
			return frames
		}
		if whole, split := read(strings.NewReader(input)), read(iotest.OneByteReader(strings.NewReader(input))); !reflect.DeepEqual(whole, split) {
			t.Errorf("%q whole, and %q split", whole, split)
		}
	})
}
