package protocol

// Redriven is added to the number of a partition of a group's dead-letter topic, to give the number
// under which the group is shown, and answers, the messages redriven from it.
const Redriven = MaxPartitions

var (
	pullOptions = []string{"max", "bytes", "wait", "from", "mode", "member", "lease", "tag", "where", "format", "topic"}
	groupArgs   = []string{"topic", "group"}
	answerArgs  = []string{"topic", "group", "partition", "offset"}
)

// The verbs of a group's members.
var (
	Pull = &Verb{
		Name: "PULL", Args: groupArgs, Options: append(pullOptions[:len(pullOptions):len(pullOptions)], "ranges"), Right: RightConsume,
		Summary: "Join a group, creating it if need be, and take its next messages.",
	}
	Sub = &Verb{
		Name: "SUB", Args: groupArgs, Options: append([]string{"window"}, pullOptions...), Right: RightConsume,
		Summary: "Join a group and receive its messages as they come, at most window unacknowledged.",
	}
	Ack = &Verb{
		Name: "ACK", Args: answerArgs, Options: []string{"count"}, Right: RightConsume,
		Summary: "Acknowledge a message, or count of them from the offset on.",
	}
	Nak = &Verb{
		Name: "NAK", Args: answerArgs, Options: []string{"delay", "count"}, Right: RightConsume,
		Summary: "Give back a message that failed, to be tried again.",
	}
	Release = &Verb{
		Name: "RELEASE", Args: answerArgs, Options: []string{"count"}, Right: RightConsume,
		Summary: "Give back a message that was not tried. It keeps all its attempts.",
	}
	Renew = &Verb{
		Name: "RENEW", Args: groupArgs, Right: RightConsume,
		Summary: "Start the lease afresh on all that this member holds.",
	}
	Leave = &Verb{
		Name: "LEAVE", Args: groupArgs, Right: RightConsume,
		Summary: "Leave a group, giving back what is unacknowledged.",
	}
)

// The verbs that manage groups.
var (
	GroupList = &Verb{
		Name: "GROUP LIST", Args: []string{"[topic]"}, Right: RightAny,
		Summary: "List the groups, one ROW each.",
	}
	GroupInfo = &Verb{
		Name: "GROUP INFO", Args: groupArgs, Right: RightAny,
		Summary: "Describe a group, its members and its cursors in one ROW.",
	}
	GroupSeek = &Verb{
		Name: "GROUP SEEK", Args: []string{"topic", "group", "offset, first, last or a time"}, Right: RightAdmin,
		Options: []string{"partition", "member"},
		Summary: "Move a group's cursors, and take back what its members hold.",
	}
	GroupDelete = &Verb{
		Name: "GROUP DELETE", Args: groupArgs, Options: []string{"member"}, Right: RightAdmin,
		Summary: "Delete a group, or with member only that name's cursors in a broadcast group. Dead letters stay.",
	}
	GroupRedrive = &Verb{
		Name: "GROUP REDRIVE", Args: groupArgs, Right: RightAdmin,
		Summary: "Give a group its dead letters again.",
	}

	groupVerbs = []*Verb{Pull, Sub, Ack, Nak, Release, Renew, Leave, GroupList, GroupInfo, GroupSeek, GroupDelete, GroupRedrive}
)
