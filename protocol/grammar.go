package protocol

import (
	"slices"
	"strings"
)

// Verb is a row of a grammar: how one kind of line is written, and what it is for.
type Verb struct {
	Name     string   // upper case; one word, or two such as "TOPIC CREATE"
	Args     []string // the names of the arguments; those in [brackets] may be left out
	Options  []string // lower case; "h." admits every option that begins so
	Body     Body
	Right    Right
	Internal bool // for brokers alone, so left out of HELP
	Summary  string
}

// Body is what follows a verb's arguments and options.
type Body uint8

// The kinds of body.
const (
	NoBody      Body = iota
	PayloadBody      // a size and then a payload, or :text
	BatchBody        // a size and then batches
	LineBody         // the rest of the line, as it stands
)

// Right is what a user must be allowed in order to send a verb.
type Right uint8

// The rights. They apply to the topic that is the verb's first argument. A verb that names no topic
// needs the right on every topic.
const (
	RightNone Right = iota // may be sent before AUTH
	RightAny               // any of the three below; on a verb that names no topic, any known user
	RightPublish
	RightConsume
	RightAdmin
)

// Usage shows how the verb is written.
func (v *Verb) Usage() string {
	words := []string{v.Name}
	for _, arg := range v.Args {
		if !strings.HasPrefix(arg, "[") {
			arg = "<" + arg + ">"
		}
		words = append(words, arg)
	}
	if len(v.Options) > 0 {
		words = append(words, "["+strings.Replace(strings.Join(v.Options, "= "), "h.", "h.<name>", 1)+"=]")
	}
	switch v.Body {
	case PayloadBody:
		words = append(words, "<size or :text>")
	case BatchBody:
		words = append(words, "<size>")
	case NoBody, LineBody:
	}
	return strings.Join(words, " ")
}

// NamesTopic reports whether the first argument is a topic.
func (v *Verb) NamesTopic() bool { return len(v.Args) > 0 && strings.Trim(v.Args[0], "[]") == "topic" }

func (v *Verb) sized() bool { return v.Body == PayloadBody || v.Body == BatchBody }

func (v *Verb) requiredArgs() int {
	n := len(v.Args)
	for n > 0 && v.Args[n-1][0] == '[' {
		n--
	}
	return n
}

// Grammar is a table of verbs. One tokenizer serves every grammar.
type Grammar struct {
	Verbs []*Verb
	// Plain means that a line is only words: no request tag, option, quoting or :text.
	Plain bool
}

// Requests is what a client may send.
var Requests = &Grammar{Verbs: slices.Concat(messageVerbs, groupVerbs, topicVerbs, sessionVerbs, adminVerbs, clusterVerbs)}

// Family returns the verbs whose name is word, or whose first word it is.
func (g *Grammar) Family(word []byte) []*Verb {
	var family []*Verb
	for _, v := range g.Verbs {
		if first, _, _ := strings.Cut(v.Name, " "); equalFold(word, first) {
			family = append(family, v)
		}
	}
	return family
}

// cutVerb finds the verb at the start of line.
func (g *Grammar) cutVerb(line []byte) (*Verb, []byte, *Error) {
	word, rest := cutWord(line)
	for _, v := range g.Verbs {
		if len(v.Name) < len(word) || !equalFold(word, v.Name[:len(word)]) {
			continue
		}
		if len(v.Name) == len(word) {
			return v, rest, nil
		}
		if second, after := cutWord(rest); v.Name[len(word)] == ' ' && equalFold(second, v.Name[len(word)+1:]) {
			return v, after, nil
		}
	}
	var names []string
	for _, v := range g.Family(word) {
		if !v.Internal {
			names = append(names, v.Name)
		}
	}
	if len(names) > 0 {
		return nil, nil, Syntax.Errorf("send one of %s", strings.Join(names, ", "))
	}
	return nil, nil, UnknownVerb.Errorf("there is no verb %s; HELP lists them", Excerpt(word))
}

// equalFold compares ASCII without regard to case.
func equalFold(text []byte, word string) bool {
	if len(text) != len(word) {
		return false
	}
	for i, c := range text {
		if c != word[i] && (c^word[i] != 0x20 || c|0x20 < 'a' || c|0x20 > 'z') {
			return false
		}
	}
	return true
}
