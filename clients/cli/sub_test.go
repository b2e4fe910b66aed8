package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/process"
)

func TestSoakSubReadsManyPartitions(t *testing.T) {
	partitions := 3 * maxFollowed
	if os.Getenv("IMAGO_SOAK") == "1" {
		partitions = 10_000
	}
	broker := process.Start(t, process.Options{Config: fmt.Sprintf("topics: [{name: wide, partitions: %d}]", partitions)})
	client, err := imago.Dial(t.Context(), broker.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	producer, err := client.NewProducer(t.Context(), "wide", imago.ProducerConfig{})
	if err != nil {
		t.Fatal(err)
	}
	var want []string
	publish := func() {
		for range 5 * partitions {
			text := []byte(strconv.Itoa(len(want)))
			want = append(want, string(text))
			if err := producer.Send(t.Context(), imago.Message{Key: text, Payload: text}, nil); err != nil {
				t.Fatal(err)
			}
		}
		if err := producer.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	publish()
	var followed bytes.Buffer
	follower := broker.Command("sub", "wide", "--count", strconv.Itoa(4*len(want)))
	follower.Stdout = &followed
	if err := follower.Start(); err != nil {
		t.Fatal(err)
	}
	for range 3 {
		publish()
	}
	if err := follower.Wait(); err != nil {
		t.Fatal(err)
	}
	slices.Sort(want)
	for _, output := range [][]byte{followed.Bytes(), run(t, broker, nil, "sub", "wide", "--drain")} {
		if got := slices.Sorted(strings.FieldsSeq(string(output))); !slices.Equal(got, want) {
			t.Errorf("got %d messages, which are not the %d published", len(got), len(want))
		}
	}
}

func FuzzJSONKeepsEveryByte(f *testing.F) {
	for _, seed := range []string{"", "plain", "\"\\\n\t\r\x00\x1b", "é\u2028", "\xff\xfe"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		record := imago.Record{Message: imago.Message{Payload: text, Key: text, Headers: imago.Headers{}.Append([]byte(`a\`), text)}}
		var got struct {
			Payload, Key string
			Payload64    []byte `json:"payload_base64"`
			Key64        []byte `json:"key_base64"`
			Headers      []struct {
				Value   string
				Value64 []byte `json:"value_base64"`
			}
		}
		if err := json.Unmarshal(appendRecord(nil, &record), &got); err != nil {
			t.Fatal(err)
		}
		header := got.Headers[0]
		for _, field := range []string{got.Payload + string(got.Payload64), got.Key + string(got.Key64), header.Value + string(header.Value64)} {
			if field != string(text) {
				t.Fatalf("%q came back as %q", text, field)
			}
		}
	})
}

func TestPrintingAllocatesNothing(t *testing.T) {
	text := []byte("text")
	record := &imago.Record{Message: imago.Message{Payload: text, Key: text, Headers: imago.Headers{}.Append(text, text)}}
	for _, f := range []format{{}, {raw: true}, {json: true}} {
		out := newPrinter(io.Discard, f)
		if allocations := testing.AllocsPerRun(100, func() { _ = out.print(record) }); allocations > 0 {
			t.Errorf("%+v: %v allocations", f, allocations)
		}
	}
}
