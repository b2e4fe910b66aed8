package protocol

// MarkPosition is where in a stored batch's header its log's mark is.
const MarkPosition = atKeyVersion

// Size is the size of the batch as its header gives it.
func (b Batch) Size() int { return int(le.Uint32(b[atSize:])) }
