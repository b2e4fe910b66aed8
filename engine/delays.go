package engine

// delays delivers a term's delayed messages when they fall due.
type delays struct{ term *Term }

// newDelays must not wait.
func newDelays(term *Term) *delays { return &delays{term: term} }

// stored says that a partition's log of delayed messages has grown. It must not wait.
func (*delays) stored(*Partition) {}

// pending is the number of a partition's messages that are not yet due.
func (*delays) pending(*Partition) uint64 { return 0 }
