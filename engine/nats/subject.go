package nats

import (
	"slices"
	"strings"
)

const (
	inboxPrefix = "_INBOX."
	apiPrefix   = "$JS.API."
	ackPrefix   = "$JS.ACK."
)

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

// fitsLine reports whether a word can stand in a protocol line.
func fitsLine(word []byte) bool {
	for _, c := range word {
		if c <= ' ' && (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
			return false
		}
	}
	return len(word) <= MaxSubject
}

// isPattern reports whether a subject, which may have wildcards, is well formed.
func isPattern(subject string) bool {
	count, ended := 0, false
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || ended {
			return false
		}
		count, ended = count+1, token == ">"
	}
	return count <= MaxTokens && fitsLine([]byte(subject))
}

func isWildcard(token string) bool { return token == "*" || token == ">" }

func hasWildcard(pattern string) bool {
	return slices.ContainsFunc(strings.Split(pattern, "."), isWildcard)
}

// isPrivate reports whether a pattern stays within one inbox, whose name only its owner knows.
func isPrivate(pattern string) bool {
	rest, ok := strings.CutPrefix(pattern, inboxPrefix)
	name, _, _ := strings.Cut(rest, ".")
	return ok && !isWildcard(name)
}

// overlap reports whether some subject matches both patterns.
func overlap(a, b string) bool {
	for {
		first, restA, moreA := strings.Cut(a, ".")
		second, restB, moreB := strings.Cut(b, ".")
		switch {
		case first == ">" || second == ">":
			return true
		case first != second && first != "*" && second != "*" || moreA != moreB:
			return false
		case !moreA:
			return true
		}
		a, b = restA, restB
	}
}
