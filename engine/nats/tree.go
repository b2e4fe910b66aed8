package nats

import (
	"bytes"
	"strings"
)

// tree finds the values whose patterns match a subject. The zero value is empty.
type tree[T comparable] struct {
	literals   map[string]*tree[T]
	star, tail *tree[T]
	values     map[T]struct{}
}

func (t *tree[T]) child(token string) *tree[T] {
	switch token {
	case "*":
		return t.star
	case ">":
		return t.tail
	}
	return t.literals[token]
}

func (t *tree[T]) setChild(token string, child *tree[T]) {
	switch {
	case token == "*":
		t.star = child
	case token == ">":
		t.tail = child
	case child == nil:
		delete(t.literals, token)
	case t.literals == nil:
		t.literals = map[string]*tree[T]{token: child}
	default:
		t.literals[token] = child
	}
}

func (t *tree[T]) add(pattern string, value T) {
	for token := range strings.SplitSeq(pattern, ".") {
		if t.child(token) == nil {
			t.setChild(token, new(tree[T]))
		}
		t = t.child(token)
	}
	if t.values == nil {
		t.values = map[T]struct{}{}
	}
	t.values[value] = struct{}{}
}

// remove undoes an add.
func (t *tree[T]) remove(pattern string, value T) {
	token, rest, more := strings.Cut(pattern, ".")
	child := t.child(token)
	if more {
		child.remove(rest, value)
	} else {
		delete(child.values, value)
	}
	if len(child.values) == 0 && len(child.literals) == 0 && child.star == nil && child.tail == nil {
		t.setChild(token, nil)
	}
}

// matches is the result of a search. It serves again for the same subject, and as a rule for those
// that differ in the last token alone, as a client's reply subjects do.
type matches[T comparable] struct {
	found   []T
	subject []byte
	stem    int // the length of what must be the same, if the last token did not matter; else -1
}

func (m *matches[T]) covers(subject []byte) bool {
	if len(m.subject) == 0 || m.stem < 0 {
		return bytes.Equal(subject, m.subject)
	}
	return len(subject) > m.stem && bytes.Equal(subject[:m.stem], m.subject[:m.stem]) && bytes.IndexByte(subject[m.stem:], '.') < 0
}

func (m *matches[T]) search(t *tree[T], subject []byte) {
	clear(m.found)
	m.found, m.subject, m.stem = m.found[:0], append(m.subject[:0], subject...), bytes.LastIndexByte(subject, '.')+1
	if m.stem == len(subject) || subject[0] == '.' || bytes.Contains(subject, []byte("..")) {
		m.stem = -1 // a subject with an empty token matches nothing
		return
	}
	m.walk(t, subject)
}

func (m *matches[T]) walk(t *tree[T], subject []byte) {
	if t == nil {
		return
	}
	m.collect(t.tail)
	if dot := bytes.IndexByte(subject, '.'); dot >= 0 {
		m.walk(t.star, subject[dot+1:])
		m.walk(t.literals[string(subject[:dot])], subject[dot+1:])
		return
	}
	if m.collect(t.star); len(t.literals) > 0 {
		m.stem = -1
		m.collect(t.literals[string(subject)])
	}
}

func (m *matches[T]) collect(t *tree[T]) {
	if t != nil {
		for value := range t.values {
			m.found = append(m.found, value)
		}
	}
}
