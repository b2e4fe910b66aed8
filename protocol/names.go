package protocol

import (
	"strings"

	"github.com/zeebo/xxh3"
)

const deadSuffix = ".dead"

// CheckName checks the name of a group, member, user or shard; what says which.
func CheckName(what, name string) error {
	if len(name) > MaxName || !isWord(name) {
		return BadName.Errorf("the %s name %s must be 1 to %d of A-Z a-z 0-9 _ -", what, Excerpt(name), MaxName)
	}
	return nil
}

// CheckTopic checks the name of a topic, which may be that of a dead-letter topic.
func CheckTopic(name string) error {
	if _, _, ok := SplitDeadLetterTopic(name); ok {
		return nil
	}
	if !isDotted(name) {
		return BadName.Errorf("the topic name %s must be 1 to %d of A-Z a-z 0-9 _ -, with single dots between them",
			Excerpt(name), MaxName)
	}
	if strings.HasSuffix(name, deadSuffix) {
		return BadName.Errorf("the topic name %s ends in .dead, which is kept for <topic>.<group>.dead", Excerpt(name))
	}
	return nil
}

// DeadLetterTopic names the topic that holds a group's dead letters.
func DeadLetterTopic(topic, group string) string { return topic + "." + group + deadSuffix }

// SplitDeadLetterTopic undoes DeadLetterTopic.
func SplitDeadLetterTopic(name string) (topic, group string, ok bool) {
	// A group may read dead letters and have its own. The length bounds how deep that goes.
	const longest = 4 * MaxName
	stem, ok := strings.CutSuffix(name, deadSuffix)
	dot := strings.LastIndexByte(stem, '.')
	if !ok || dot < 0 || len(name) > longest {
		return "", "", false
	}
	topic, group = stem[:dot], stem[dot+1:]
	return topic, group, CheckName("group", group) == nil && CheckTopic(topic) == nil
}

// KeySlot places a key among n slots: the key's unseeded XXH3-64 hash, modulo n.
func KeySlot(key []byte, n int) int { return int(xxh3.Hash(key) % uint64(n)) }

func isDotted(name string) bool {
	for word := range strings.SplitSeq(name, ".") {
		if !isWord(word) {
			return false
		}
	}
	return len(name) <= MaxName
}

func isWord(s string) bool {
	for _, c := range []byte(s) {
		letter := 'a' <= c|0x20 && c|0x20 <= 'z'
		if !letter && !isDigit(c) && c != '_' && c != '-' {
			return false
		}
	}
	return s != ""
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

var inHeaderName = func() (allowed [256]bool) {
	for c := '!'; c <= '~'; c++ {
		allowed[c] = c != '=' && c != '"' && c != ':'
	}
	return allowed
}()

func isHeaderName(name []byte) bool {
	for _, c := range name {
		if !inHeaderName[c] {
			return false
		}
	}
	return len(name) > 0
}
