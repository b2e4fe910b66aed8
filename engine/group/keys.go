package group

// keyChains links the outstanding messages of each key, oldest first. Only the head of a chain may
// go out, and finishing it names the next, so a message that is held back is not read again until
// its turn. Keys whose hashes collide share a chain, which costs only time.
type keyChains struct {
	links map[uint64]link   // by offset
	tails map[uint64]uint64 // by hash, the newest offset
}

type link struct {
	hash   uint64
	next   uint64 // 0 at the tail
	behind bool   // not the head
}

// push adds a message to the end of its chain, and reports whether it must wait there.
func (k *keyChains) push(key Key) (behind bool) {
	if k.links == nil {
		k.links, k.tails = map[uint64]link{}, map[uint64]uint64{}
	}
	tail, behind := k.tails[key.Hash]
	if behind {
		previous := k.links[tail]
		previous.next = key.Offset
		k.links[tail] = previous
	}
	k.links[key.Offset], k.tails[key.Hash] = link{hash: key.Hash, behind: behind}, key.Offset
	return behind
}

// unlink takes a finished message off its chain, and returns the new head. One that is not the head
// has expired, and stays until the head reaches it.
func (k *keyChains) unlink(offset uint64, open spans) (head uint64, ok bool) {
	l, ok := k.links[offset]
	if !ok || l.behind {
		return 0, false
	}
	for {
		delete(k.links, offset)
		if l.next == 0 {
			delete(k.tails, l.hash)
			return 0, false
		}
		offset, l = l.next, k.links[l.next]
		if open.has(offset) {
			l.behind = false
			k.links[offset] = l
			return offset, true
		}
	}
}
