package protocol

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var codecs = []Codec{Uncompressed, S2, Zstd}

func build(codec Codec, messages ...Message) Batch {
	var b Builder
	for _, m := range messages {
		b.Add(&m)
	}
	return b.Finish(codec)
}

func show(messages ...Message) (shown []string) {
	for _, m := range messages {
		shown = append(shown, fmt.Sprintf("%q %q %q %q %q %d", m.Payload, m.Key, m.Tag, m.ID, m.Headers, m.Due))
	}
	return shown
}

// validated returns the messages of a batch that must be sound.
func validated(t rapid.TB, data []byte) (shown []string) {
	t.Helper()
	b, err := ValidateBatch(data, MaxPayload, new([]byte))
	if err != nil {
		t.Fatal(err)
	}
	records, _ := b.Records(new([]byte))
	for m := new(Message); records.Next(m); {
		shown = append(shown, show(*m)...)
	}
	return shown
}

func sampleMessages() []Message {
	return []Message{
		{Payload: bytes.Repeat([]byte("a"), 70)},
		{},
		{Payload: []byte("hi"), Key: []byte("k"), Tag: []byte("t"), ID: []byte("i"), Headers: Headers(nil).Append([]byte("h"), []byte("v"))},
	}
}

func TestBatchesAndTheirPartsRoundTrip(t *testing.T) {
	field := rapid.SliceOfN(rapid.Byte(), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		delayed := rapid.Bool().Draw(t, "delayed")
		messages := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Message {
			m := Message{Payload: bytes.Repeat(field.Draw(t, "payload"), rapid.IntRange(0, 200).Draw(t, "repeat"))}
			if rapid.Bool().Draw(t, "fields") {
				m.Key, m.Tag, m.ID = field.Draw(t, "key"), field.Draw(t, "tag"), field.Draw(t, "id")
				m.Headers = m.Headers.Append([]byte("name"), field.Draw(t, "header"))
			}
			if delayed {
				m.Due = rapid.SampledFrom([]Due{-1, 1, DueAfter(MaxDelay), math.MaxInt64}).Draw(t, "due")
			}
			return m
		}), 1, 20).Draw(t, "messages")
		b := build(rapid.SampledFrom(codecs).Draw(t, "codec"), messages...)
		origin := Origin{Producer: 1, Sequence: 2, Chained: true, Serial: 30, KeyVersion: 4}
		b.SetOrigin(origin)
		b.Stamp(100, 5, 6)
		if !slices.Equal(validated(t, b), show(messages...)) || b.Origin() != origin || b.Next() != uint64(100+len(messages)) {
			t.Fatalf("the batch reads as %q from %+v", validated(t, b), b.Origin())
		}

		skip := rapid.IntRange(0, len(messages)-1).Draw(t, "skip")
		count := rapid.IntRange(1, len(messages)-skip).Draw(t, "count")
		records, _ := b.Records(new([]byte))
		records.Take(skip)
		part := Batch(b.AppendPart([]byte("x"), uint64(100+skip), count, records.Take(count))[1:])
		if !slices.Equal(validated(t, part), show(messages[skip:skip+count]...)) ||
			part.Offset() != uint64(100+skip) || part.Origin().Serial != uint64(30+skip) || part.Time() != 5 || part.Epoch() != 6 {
			t.Fatalf("the part reads as %q at %d", validated(t, part), part.Offset())
		}
	})
}

// A change here would make stored batches unreadable.
func TestBatchFormatIsPinned(t *testing.T) {
	want := "a7fff2e9" + "a0000000" + "4493ac7d" + "03000000" + // checksum, size, checksum of the body, count
		"0807060504030201" + "1817161514131211" + "24232221" + // offset, time, epoch
		"01" + "00" + "2f00" + // version, codec, flags
		"0100000000000000" + "0200000000000000" + "0300000000000000" + "04000000" + // origin
		"58000000" + // size of the records
		"8c01" + strings.Repeat("61", 70) +
		"00" +
		"05" + "016b" + "0174" + "0169" + "0401680176" + "00" + "6869"
	b := build(Uncompressed, sampleMessages()...)
	b.SetOrigin(Origin{Producer: 1, Sequence: 2, Chained: true, Serial: 3, KeyVersion: 4})
	b.Stamp(0x0102030405060708, 0x1112131415161718, 0x21222324)
	if got := hex.EncodeToString(b); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	if got := hex.EncodeToString(build(Uncompressed, Message{Due: -2})[HeaderSize:]); got != "010000000003" {
		t.Errorf("a delay is stored as %s", got)
	}
	if got := Checksum([]byte("123456789")); got != 0xe3069283 {
		t.Errorf("the check value is %#x, which is not CRC-32C's", got)
	}
}

func TestEveryFlipAndCutIsRefused(t *testing.T) {
	for _, codec := range codecs {
		b := build(codec, sampleMessages()...)
		if b.Codec() != codec {
			t.Fatalf("codec %d was not used", codec)
		}
		damaged := [][]byte{append(bytes.Clone(b), 0)}
		for bit := range 8 * len(b) {
			flipped := bytes.Clone(b)
			flipped[bit/8] ^= 1 << (bit % 8)
			damaged = append(damaged, flipped, b[:bit/8])
		}
		for _, data := range damaged {
			if _, err := ValidateBatch(data, MaxPayload, new([]byte)); !errors.Is(err, Corrupt) {
				t.Fatalf("codec %d: %x gave %v", codec, data, err)
			}
		}
	}
}

func TestSoundChecksumsDoNotExcuseABatch(t *testing.T) {
	described := func(codec Codec, count, size int) Batch {
		b := build(codec, sampleMessages()...)
		b.describeBody(count, codec, size)
		return b
	}
	size := build(Uncompressed, sampleMessages()...).RecordsSize()
	unflagged := build(Uncompressed, sampleMessages()...)
	unflagged[atFlags] = 0
	unflagged.sumHeader()
	one := func(m Message) Batch { return build(Uncompressed, m) }
	header := func(name string, size int) Headers { return Headers(nil).Append([]byte(name), make([]byte, size)) }
	for name, test := range map[string]struct {
		batch Batch
		want  Code
	}{
		"no messages":      {described(Uncompressed, 0, size), Corrupt},
		"wrong count":      {described(Uncompressed, 2, size), Corrupt},
		"wrong size":       {described(Uncompressed, 3, size+1), Corrupt},
		"S2 understated":   {described(S2, 3, size-1), Corrupt},
		"Zstd understated": {described(Zstd, 3, size-1), Corrupt},
		"Zstd overstated":  {described(Zstd, 3, size+1), Corrupt},
		"unknown codec":    {described(9, 3, size), Corrupt},
		"missing flags":    {unflagged, Corrupt},
		"partly delayed":   {build(Uncompressed, Message{Due: 1}, Message{}), Corrupt},
		"cut header":       {one(Message{Headers: Headers{5, 'a'}}), Corrupt},
		"header name":      {one(Message{Headers: header("a b", 0)}), BadName},
		"bomb":             {described(Zstd, 3, math.MaxInt32), TooLarge},
		"many messages":    {build(S2, make([]Message, MaxBatchCount+1)...), TooLarge},
		"payload":          {one(Message{Payload: make([]byte, testMaxPayload+1)}), TooLarge},
		"key":              {one(Message{Key: make([]byte, MaxKey+1)}), TooLarge},
		"tag":              {one(Message{Tag: make([]byte, MaxTag+1)}), TooLarge},
		"id":               {one(Message{ID: make([]byte, MaxID+1)}), TooLarge},
		"header size":      {one(Message{Headers: header("a", MaxHeaderSize)}), TooLarge},
		"many headers":     {one(Message{Headers: bytes.Repeat(header("a", 0), MaxHeaders+1)}), TooLarge},
		"delay":            {one(Message{Due: DueAfter(MaxDelay) - 1}), TooLarge},
		"longest delay":    {one(Message{Due: DueAfter(math.MaxInt64)}), TooLarge},
	} {
		if _, err := ValidateBatch(test.batch, testMaxPayload, new([]byte)); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %s", name, err, test.want)
		}
	}
}

func TestDueIsNeverEarly(t *testing.T) {
	if at := DueAt(time.UnixMilli(5).Add(1)).Resolve(0); at != 6 {
		t.Errorf("a time just after 5 ms is due at %d", at)
	}
	if at := DueAfter(time.Millisecond + 1).Resolve(10); at != 13 {
		t.Errorf("just over 1 ms after the end of millisecond 10 is %d", at)
	}
}

func FuzzValidateBatch(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(build(codec, sampleMessages()...)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(bytes.Clone(data))
		if len(b) >= HeaderSize {
			b.describeBody(b.Count(), b.Codec(), b.RecordsSize()) // or the checksums would stop nearly all
		}
		if _, err := ValidateBatch(b, testMaxPayload, new([]byte)); err == nil && len(validated(t, b)) != b.Count() {
			t.Errorf("an accepted batch does not have its %d messages", b.Count())
		}
	})
}

func TestBuildingAndValidatingDoNotAllocate(t *testing.T) {
	var b Builder
	var scratch []byte
	messages := sampleMessages()
	allocations := testing.AllocsPerRun(20, func() {
		b.Reset()
		for i := range messages {
			b.Add(&messages[i])
		}
		if _, err := ValidateBatch(b.Finish(Uncompressed), MaxPayload, &scratch); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func benchmarkBatches(b *testing.B, work func(Batch)) {
	for name, key := range map[string]string{"bare": "", "keyed": "customer-1234"} {
		b.Run(name, func(b *testing.B) {
			batch := build(Uncompressed, slices.Repeat([]Message{{Payload: make([]byte, 128), Key: []byte(key)}}, 1000)...)
			b.SetBytes(int64(len(batch)))
			b.ReportAllocs()
			for b.Loop() {
				work(batch)
			}
		})
	}
}

func BenchmarkRecordsNext(b *testing.B) {
	benchmarkBatches(b, func(batch Batch) {
		records := Records(batch[HeaderSize:])
		records.Take(batch.Count())
	})
}

func BenchmarkValidateBatch(b *testing.B) {
	benchmarkBatches(b, func(batch Batch) {
		if _, err := ValidateBatch(batch, MaxPayload, nil); err != nil {
			panic(err)
		}
	})
}
