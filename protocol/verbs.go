package protocol

// The verbs that store and read messages.
var (
	Pub = &Verb{
		Name: "PUB", Args: []string{"topic"}, Body: PayloadBody, Right: RightPublish,
		Options: []string{"key", "tag", "id", "partition", "delay", "at", "h."},
		Summary: "Store a message. The reply comes once it is on disk.",
	}
	BatchPub = &Verb{
		Name: "BPUB", Args: []string{"topic", "partition"}, Body: BatchBody, Right: RightPublish,
		Summary: "Store one binary batch.",
	}
	Get = &Verb{
		Name: "GET", Args: []string{"topic", "partition", "offset, first, last or a time"}, Right: RightConsume,
		Options: []string{"max", "bytes", "wait", "tag", "where", "format", "verify"},
		Summary: "Read a partition from a position. With wait, wait that long for a first message.",
	}
	Find = &Verb{
		Name: "FIND", Args: []string{"topic"}, Right: RightConsume,
		Options: []string{"key", "id", "since", "until", "max", "format"},
		Summary: "Look up the messages with a key or an id, oldest first.",
	}

	messageVerbs = []*Verb{Pub, BatchPub, Get, Find}
)

var topicOptions = []string{
	"partitions", "segment", "retention.age", "retention.bytes", "retention.then", "dedupe_window", "max_attempts",
}

// The verbs that manage topics.
var (
	TopicCreate = &Verb{
		Name: "TOPIC CREATE", Args: []string{"topic"}, Options: topicOptions, Right: RightAdmin,
		Summary: "Create a topic, unless it exists with the settings given.",
	}
	TopicUpdate = &Verb{
		Name: "TOPIC UPDATE", Args: []string{"topic"}, Options: topicOptions, Right: RightAdmin,
		Summary: "Change a topic's settings. Partitions only grow, and keys stay where they are.",
	}
	TopicRespread = &Verb{
		Name: "TOPIC RESPREAD", Args: []string{"topic"}, Right: RightAdmin,
		Summary: "Hash keys over all of the topic's partitions from now on. A key may change partition.",
	}
	TopicDelete = &Verb{
		Name: "TOPIC DELETE", Args: []string{"topic"}, Right: RightAdmin,
		Summary: "Delete a topic with its messages and groups.",
	}
	TopicList = &Verb{
		Name: "TOPIC LIST", Right: RightAny,
		Summary: "List the topics, one ROW each.",
	}
	TopicInfo = &Verb{
		Name: "TOPIC INFO", Args: []string{"topic"}, Right: RightAny,
		Summary: "Describe a topic and its partitions in one ROW.",
	}
	TopicRoute = &Verb{
		Name: "TOPIC ROUTE", Args: []string{"topic"}, Options: []string{"create"}, Right: RightAny,
		Summary: "Say where a topic's partitions and keys are, in one ROW. With create=true, create it as PUB would.",
	}

	topicVerbs = []*Verb{TopicCreate, TopicUpdate, TopicRespread, TopicDelete, TopicList, TopicInfo, TopicRoute}
)

// The verbs that concern the connection.
var (
	Auth  = &Verb{Name: "AUTH", Args: []string{"user", "password"}, Summary: "Log in."}
	Stats = &Verb{Name: "STATS", Right: RightAny, Summary: "Describe the broker in one ROW."}
	Help  = &Verb{Name: "HELP", Args: []string{"[verb]", "[word]"}, Summary: "List the verbs, or explain one."}
	Ping  = &Verb{Name: "PING", Summary: "Get PONG."}
	Quit  = &Verb{Name: "QUIT", Summary: "Close the connection once every earlier request is answered."}
	// Connect is how a NATS client opens.
	Connect = &Verb{Name: "CONNECT", Body: LineBody, Summary: "Speak the NATS protocol from here on."}

	sessionVerbs = []*Verb{Auth, Stats, Help, Ping, Quit, Connect}
)

// The verbs that operate a broker.
var (
	Reload = &Verb{
		Name: "RELOAD", Right: RightAdmin,
		Summary: "Read the configuration file again, and report what changed in one ROW.",
	}
	Backup = &Verb{
		Name: "BACKUP", Right: RightAdmin,
		Summary: "Send a consistent copy of the data folder, as FILE frames.",
	}

	adminVerbs = []*Verb{Reload, Backup}
)
