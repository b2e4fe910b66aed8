package disktest

import "slices"

// node is a file or a folder. Each has two states: what a process sees, and what the disk holds.
type node struct {
	entries, storedEntries map[string]*node // nil for a file

	cached, stored image
	changes        []change // unsynced, oldest first
}

func newFolder() *node { return &node{entries: map[string]*node{}, storedEntries: map[string]*node{}} }

func (n *node) isFolder() bool { return n.entries != nil }

func (n *node) used() int64 {
	size := n.cached.size
	for _, child := range n.entries {
		size += child.used()
	}
	return size
}

// slot is a name in a folder. The zero value is nowhere.
type slot struct {
	folder *node
	name   string
}

func (s slot) node() *node { return s.folder.entries[s.name] }

// relink is a creation (from nowhere), a removal (to nowhere) or a renaming.
type relink struct {
	node     *node
	from, to slot
}

func (r relink) apply(entriesOf func(*node) map[string]*node) {
	if r.from.folder != nil {
		delete(entriesOf(r.from.folder), r.from.name)
	}
	if r.to.folder != nil {
		entriesOf(r.to.folder)[r.to.name] = r.node
	}
}

func (f *FS) relink(r relink) {
	r.apply(func(n *node) map[string]*node { return n.entries })
	f.relinks = append(f.relinks, r)
}

// settleRelinks stores the chosen relinks, and the earlier ones without which they make no sense:
// those of the same names, and those inside a folder that is removed.
func (f *FS) settleRelinks(chosen func(relink) bool) {
	var settled, left []relink
	names, removed := map[slot]bool{}, map[*node]bool{}
	needed := func(s slot) bool { return s.folder != nil && (names[s] || removed[s.folder]) }
	for _, r := range slices.Backward(f.relinks) {
		if !needed(r.from) && !needed(r.to) && !chosen(r) {
			left = append(left, r)
			continue
		}
		settled = append(settled, r)
		names[r.from], names[r.to] = true, true
		if r.to.folder == nil {
			removed[r.node] = true
		}
	}
	for _, r := range slices.Backward(settled) {
		r.apply(func(n *node) map[string]*node { return n.storedEntries })
	}
	slices.Reverse(left)
	f.relinks = left
}
