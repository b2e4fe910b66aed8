package protocol

import (
	"bytes"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// awkward is any bytes, and often those that mean something in a line.
var awkward = rapid.OneOf(
	rapid.SliceOf(rapid.Byte()),
	rapid.Map(rapid.StringOf(rapid.RuneFrom([]rune(" \t\r\n\"\\=:@7aé\u0085\u00a0\uFEFF\uFFFD"))), func(s string) []byte { return []byte(s) }),
)

func TestLineRoundTripsAnyBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topic, key, payload := awkward.Draw(t, "topic"), awkward.Draw(t, "key"), awkward.Draw(t, "payload")
		tag := rapid.Uint64().Draw(t, "tag")
		want := describe(&Frame{Verb: Pub, Tag: tag, Args: [][]byte{topic}, Options: []Option{{[]byte("key"), key}}, Payload: payload})

		request := NewLine(nil, tag, Pub).Arg(string(topic)).Bytes("key", key).Payload(payload)
		f := parseOne(t, request)
		if got := describe(f); got != want || !bytes.Equal(f.Append(nil), request) {
			t.Fatalf("%q was read as %q, and written again as %q", request, got, f.Append(nil))
		}
		login := parseOne(t, NewLine(nil, 0, Auth).Arg(string(topic)).Arg(string(key)).End())
		if login.Err != nil || !bytes.Equal(login.Args[1], key) {
			t.Fatalf("the password %q was read as %q", key, describe(login))
		}
	})
}

func TestLineAsTheContractShowsIt(t *testing.T) {
	m := Message{Key: []byte("A17"), Tag: []byte("paid"), ID: []byte("a b"), Headers: Headers(nil).Append([]byte("region"), []byte("é"))}
	stored := time.Date(2027, 1, 2, 8, 0, 0, 123e6, time.UTC).UnixMilli()
	got := NewLine(nil, 0, Msg).Arg("orders").Number(0).Number(1).Time("time", stored).Fields(&m).
		Text("absent", "").Flag("absent", false).Duration("absent", 0).Flag("duplicate", true).Duration("wait", time.Minute).Size(26)
	want := `MSG orders 0 1 time=2027-01-02T08:00:00.123Z key=A17 tag=paid id="a b" h.region=é duplicate=true wait=1m 26` + "\r\n"
	if string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
