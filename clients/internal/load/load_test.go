package load

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"
)

func payloads(s *Sender) (all [][]byte) {
	for m := s.Next(); m != nil; m = s.Next() {
		all = append(all, bytes.Clone(m.Payload))
	}
	return all
}

func check(l *Load, partition int, all [][]byte) error {
	checker := l.Checker()
	for _, payload := range all {
		if err := checker.Check(partition, payload); err != nil {
			return err
		}
	}
	return checker.Complete()
}

func TestCheckerFindsEachFault(t *testing.T) {
	shape := Shape{Size: MinSize, Doublings: 3, Compressible: true}
	l := New(shape)
	sent := append(payloads(l.Sender(100)), payloads(l.Sender(100))...)
	if err := check(l, 0, sent); err != nil {
		t.Fatal(err)
	}
	swapped := slices.Clone(sent)
	swapped[7], swapped[8] = swapped[8], swapped[7]
	if err := check(l, Unordered, swapped); err != nil {
		t.Fatal(err)
	}
	neverSent := payloads(New(shape).Sender(101))[100]
	for _, c := range []struct {
		got  [][]byte
		want string
	}{
		{nil, "message 0 of sender 0 was lost"},
		{sent[:100], "message 0 of sender 1 was lost"},
		{sent[:199], "message 99 of sender 1 was lost"},
		{slices.Concat(sent[:5], sent[6:], [][]byte{neverSent}), "message 5 of sender 0 was lost"},
		{slices.Concat(sent[:100], [][]byte{neverSent}, sent[100:]), "only 200 were sent"},
		{slices.Concat(sent, sent[199:]), "came twice"},
		{swapped, "out of order"},
		{[][]byte{sent[7][:len(sent[7])-1]}, "altered"},
		{[][]byte{{}}, "altered"},
	} {
		if err := check(l, 0, c.got); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestAnyFlippedBitIsAnAlteration(t *testing.T) {
	for _, size := range []int{MinSize, 128} {
		l := New(Shape{Size: size})
		payload := l.Sender(1).Next().Payload
		for bit := range 8 * size {
			payload[bit/8] ^= 1 << (bit % 8)
			if l.Checker().Check(0, payload) == nil {
				t.Errorf("bit %d of %d bytes went unseen", bit, size)
			}
			payload[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestNextAllocatesNothing(t *testing.T) {
	sender := New(Shape{Size: 128, Keys: Unique, Tags: 10, IDs: true, Headers: 2}).Sender(1000)
	if n := testing.AllocsPerRun(100, func() { sender.Next() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestPercentile(t *testing.T) {
	var times []time.Duration
	for n := range time.Duration(200) {
		times = append(times, 200-n)
	}
	for p, want := range map[float64]time.Duration{0: 1, 50: 100, 99: 198, 99.9: 200, 100: 200} {
		if got := Percentile(times, p); got != want {
			t.Errorf("p%v is %d, want %d", p, got, want)
		}
	}
}
