package shard

// EpochStart says where the batches of an epoch begin in one log.
type EpochStart struct {
	Epoch  uint32
	Offset uint64
}

// History describes one log: it holds the offsets from First up to Next, and Epochs, in rising order,
// covers all of them. An epoch in which the log took no batch needs no entry.
type History struct {
	First, Next uint64
	Epochs      []EpochStart
}

// Resume tells a replica how to make its log a prefix of the master's.
type Resume struct {
	// Offset is where the replica's log must end, and where the master starts sending.
	Offset uint64
	// Restart means that the replica empties its log and starts it at Offset; otherwise it truncates.
	// Only after a forced election can a restart go backwards.
	Restart bool
}

// Reconcile finds where a replica's log parts from the master's: at the end of the last epoch that
// both have, in whichever has less of it.
func Reconcile(master, replica History) Resume {
	// What retention has removed was committed, and so is common to both.
	offset := max(replica.First, commonEnd(master, replica))
	if offset < master.First || offset > master.Next {
		return Resume{Offset: master.First, Restart: true}
	}
	return Resume{Offset: offset}
}

func commonEnd(a, b History) uint64 {
	for len(a.Epochs) > 0 && len(b.Epochs) > 0 {
		lastA, lastB := a.Epochs[len(a.Epochs)-1], b.Epochs[len(b.Epochs)-1]
		switch {
		case lastA.Epoch > lastB.Epoch || lastA.Offset >= a.Next:
			a.dropLastEpoch()
		case lastB.Epoch > lastA.Epoch || lastB.Offset >= b.Next:
			b.dropLastEpoch()
		default:
			return min(a.Next, b.Next)
		}
	}
	return 0
}

func (h *History) dropLastEpoch() {
	last := len(h.Epochs) - 1
	h.Next, h.Epochs = min(h.Next, h.Epochs[last].Offset), h.Epochs[:last]
}
