package engine

import (
	"context"

	"github.com/imagomq/imago/protocol"
)

// handler is what a verb does. PUB and BPUB have none, as Session gathers them into batches.
type handler struct {
	// try, if set, answers on the event loop when it can do so without waiting.
	try func(*Session, *protocol.Frame) bool
	// do answers otherwise, once all earlier untagged requests are answered.
	do func(context.Context, *Request) error
	// inOrder keeps later requests waiting even if this one is tagged.
	inOrder bool
}

var handlers map[*protocol.Verb]handler

func init() {
	answers := handler{try: tryAnswer, do: answer, inOrder: true}
	handlers = map[*protocol.Verb]handler{
		protocol.Get:  {do: get},
		protocol.Find: {do: find},

		protocol.Pull:    {do: pull},
		protocol.Sub:     {do: subscribe},
		protocol.Ack:     answers,
		protocol.Nak:     answers,
		protocol.Release: answers,
		protocol.Renew:   {do: renew},
		protocol.Leave:   {do: leave, inOrder: true},

		protocol.GroupList:    {do: groupList},
		protocol.GroupInfo:    {do: groupInfo},
		protocol.GroupSeek:    {do: groupSeek},
		protocol.GroupDelete:  {do: groupDelete},
		protocol.GroupRedrive: {do: groupRedrive},

		protocol.TopicCreate:   {do: topicCreate},
		protocol.TopicUpdate:   {do: topicUpdate},
		protocol.TopicRespread: {do: topicRespread},
		protocol.TopicDelete:   {do: topicDelete},
		protocol.TopicList:     {do: topicList},
		protocol.TopicInfo:     {do: topicInfo},
		protocol.TopicRoute:    {do: topicRoute},

		protocol.Auth:    {do: auth, inOrder: true},
		protocol.Stats:   {do: stats},
		protocol.Help:    {do: help},
		protocol.Ping:    {try: ping},
		protocol.Quit:    {do: quit, inOrder: true},
		protocol.Connect: {do: connect},
		protocol.Reload:  {do: reload},
		protocol.Backup:  {do: backup},
	}
}

func ping(s *Session, f *protocol.Frame) bool {
	s.Flush()
	s.Conn.Reply(protocol.NewLine(nil, f.Tag, protocol.Pong).End())
	return true
}

func quit(_ context.Context, r *Request) error {
	r.Session.Conn.Finish()
	return nil
}

func connect(context.Context, *Request) error {
	return protocol.Syntax.Errorf("CONNECT is for NATS clients, as their first request; imago's own protocol needs no handshake")
}

func stats(_ context.Context, r *Request) error { return SendRow(r, r.broker.Report()) }

func reload(ctx context.Context, r *Request) error {
	if r.broker.options.Reload == nil {
		return protocol.Conflict.Errorf("this broker has no configuration to read again")
	}
	report, err := r.broker.options.Reload(ctx)
	if err != nil {
		return protocol.AsError(err, protocol.Conflict)
	}
	return SendRow(r, report)
}

func help(_ context.Context, r *Request) error {
	say := func(text string) { r.Out = append(protocol.NewLine(r.Out, r.Tag, protocol.Comment), " "+text...).End() }
	verbs := protocol.Requests.Verbs
	if len(r.Args) > 0 {
		if verbs = protocol.Requests.Family(r.Args[0]); len(verbs) == 0 {
			return protocol.UnknownVerb.Errorf("there is no verb %s; HELP lists them", protocol.Excerpt(r.Args[0]))
		}
	} else {
		say("To try it: PUB orders :hello, and then GET orders 0 first. HELP <verb> says more.")
	}
	for _, v := range verbs {
		if v.Internal {
			continue
		}
		if say(v.Usage()); len(r.Args) > 0 {
			say("    " + v.Summary)
		}
	}
	return nil
}
