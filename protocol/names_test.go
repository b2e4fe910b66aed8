package protocol

import (
	"errors"
	"math"
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	longest := strings.Repeat("a", MaxName)
	for _, test := range []struct {
		name         string
		group, topic bool
	}{
		{"Az09_-", true, true}, {longest, true, true}, {"dead", true, true},
		{"a.b.c", false, true}, {"orders.billing.dead", false, true}, {"t.g.dead.h.dead", false, true},
		{DeadLetterTopic(longest, longest), false, true},
		{"", false, false}, {longest + "a", false, false}, {"orders.dead", false, false}, {".g.dead", false, false},
		{".", false, false}, {"..", false, false}, {"a..b", false, false}, {".a", false, false}, {"a.", false, false},
		{"a/b", false, false}, {"a b", false, false}, {"*", false, false}, {"é", false, false}, {"a\x00", false, false},
		{"@", false, false}, {"[", false, false}, {"`", false, false}, {"{", false, false},
	} {
		group, topic := CheckName("group", test.name), CheckTopic(test.name)
		if errors.Is(group, BadName) == test.group || errors.Is(topic, BadName) == test.topic {
			t.Errorf("%q: as a group %v, as a topic %v", test.name, group, topic)
		}
	}
	if topic, group, ok := SplitDeadLetterTopic(DeadLetterTopic("a.b", "g")); !ok || topic != "a.b" || group != "g" {
		t.Errorf("split into %q, %q, %v", topic, group, ok)
	}
}

// A change here would move stored keys to other partitions.
func TestKeySlotsArePinned(t *testing.T) {
	for key, want := range map[string][3]int{
		"":                        {4, 194, 316708045},
		"A17":                     {3, 33, 399826977},
		"customer-1234":           {4, 171, 2001898382},
		strings.Repeat("k", 100):  {3, 242, 1298867596},
		strings.Repeat("k", 1024): {4, 128, 2138242641},
	} {
		if got := [3]int{KeySlot([]byte(key), 7), KeySlot([]byte(key), 256), KeySlot([]byte(key), math.MaxInt32)}; got != want {
			t.Errorf("%s: got %#v", Excerpt(key), got)
		}
	}
}
