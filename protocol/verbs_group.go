package protocol

var pullOptions = []string{"max", "bytes", "from", "mode", "member", "lease", "tag", "where", "format"}

// The verbs of consumer groups.
var (
	Pull = &Verb{
		Name: "PULL", Args: []string{"topic", "group"}, Right: RightConsume,
		Options: append([]string{"wait"}, pullOptions...),
		Summary: "Join a group, creating it if need be, and take its next messages.",
	}
	Sub = &Verb{
		Name: "SUB", Args: []string{"topic", "group"}, Right: RightConsume,
		Options: append([]string{"window", "wait"}, pullOptions...),
		Summary: "Join a group and receive its messages as they come, at most window unacknowledged.",
	}
	Ack = &Verb{
		Name: "ACK", Args: []string{"topic", "group", "partition", "offset"}, Right: RightConsume,
		Summary: "Acknowledge a message.",
	}
	Nak = &Verb{
		Name: "NAK", Args: []string{"topic", "group", "partition", "offset"}, Right: RightConsume,
		Options: []string{"delay"},
		Summary: "Give a message back, to be tried again.",
	}
	Leave = &Verb{
		Name: "LEAVE", Args: []string{"topic", "group"}, Right: RightConsume,
		Summary: "Leave a group, giving back what is unacknowledged.",
	}

	groupVerbs = []*Verb{Pull, Sub, Ack, Nak, Leave}
)
