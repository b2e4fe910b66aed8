package node

import "github.com/imagomq/imago/protocol"

const MaxLabelled, MaxWebConnections = maxLabelled, maxWebConnections

func (n *Node) RoutePatterns() (patterns []string) {
	for _, r := range n.web.routes() {
		patterns = append(patterns, r.pattern)
	}
	return patterns
}

func WebVerbs() (verbs []*protocol.Verb) {
	for _, q := range queries {
		verbs = append(verbs, q.verb)
	}
	return verbs
}
