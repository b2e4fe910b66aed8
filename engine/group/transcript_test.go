package group

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/protocol"
)

// A transcript has a step on each line, and after an arrow the result, if there is one. A message
// is published as its key, as _ if it has none, or as x if the filter rejects it. 0:3-5#2 is offsets
// 3 to 5 of partition 0 on their second attempt, and r is the partition of redriven messages.
var transcripts = []struct {
	name   string
	def    Definition
	script string
}{
	{"acks are cumulative and a bad one moves nothing", Definition{}, `
		pub 0 _ _ _ _
		a pull 3     -> 0:0-2
		a ack 0 3    -> not_held
		a ack 9 0    -> no_partition
		z ack 0 0    -> not_held
		lag          -> 4
		a ack 0 1
		a ack 0 1    -> not_held
		a pull       -> 0:3
		a pull       -> unacked
		restart
		a pull       -> 0:2-3`},
	{"a partition moves at an ack boundary and the others never pause", Definition{}, `
		grow 2
		pub 0 _ _ _
		pub 1 _ _ _
		b pull 2     -> 0:0-1
		b pull 2     -> 1:0-1
		a pull       -> unacked
		owners       -> b a
		b pull       -> 0:2
		b pull       -> unacked
		b ack 1 0
		a pull       -> unacked
		b release 1 1
		a pull       -> 1:1-2
		b ack 1 1    -> fenced
		a ack 1 2
		b ack 1 2    -> fenced`},
	{"names clash, and a spare member is told so", Definition{}, `
		b join
		b join       -> conflict
		a join
		a pull       -> unassigned
		b leave
		b join`},
	{"leaving spends no attempt", Definition{}, `
		pub 0 _ _
		a pull       -> 0:0-1
		a leave
		b pull       -> 0:0-1
		a ack 0 0    -> fenced`},
	{"a lapse costs only the oldest message, and renewal prevents it", Definition{}, `
		pub 0 _ _ _
		a pull       -> 0:0-2
		pass 29s
		a renew
		pass 29s
		a ack 0 0
		pass 30s
		a ack 0 1    -> fenced
		b pull       -> unacked
		pass 1s
		b pull       -> 0:1#2 0:2`},
	{"a long poll counts as pulling, but a stuck subscriber yields", Definition{}, `
		b sub
		a sub
		c join
		pass 1h
		members      -> a b
		pub 0 _
		b take       -> 0:0
		pass 31s
		b take       -> unassigned
		a take       -> 0:0#2`},
	{"a message that always fails is dead-lettered, and holds up only its partition", Definition{}, `
		grow 2
		pub 0 _ _
		pub 1 _
		a pull       -> 0:0-1
		a nak 0 0
		a ack 0 1    -> not_held
		a pull       -> 1:0
		a ack 1 0
		pass 1s
		a pull       -> 0:0#2 0:1
		a nak 0 0
		pass 1999ms
		a pull       -> unacked
		pass 1ms
		a pull       -> 0:0#3 0:1
		a nak 0 0
		a pull       -> unacked
		copy         -> 0:0#3
		restart
		move         -> 0:0#3
		a pull       -> 0:1`},
	{"redrive gives dead letters back once, though the original has expired", Definition{Mode: Shared}, `
		pub 0 _
		attempts 1
		a pull       -> 0:0
		a nak 0 0
		move         -> 0:0
		expire 0 1
		a pull
		redrive      -> 1
		restart
		redrive      -> 0
		a pull       -> r:0
		a nak r 0
		move         -> 0:0 r:0
		a pull
		redrive      -> 1
		a pull       -> r:1
		a ack r 1
		restart
		a pull`},
	{"a new dead-letter topic is redriven from its beginning", Definition{}, `
		pub r _ _
		redrive      -> 2
		a pull       -> r:0-1
		a ack r 1
		recreate
		pub r _
		restart
		a pull
		redrive      -> 1
		a pull       -> r:0`},
	{"a delay survives a restart, and a wall clock set back does not stretch it", Definition{}, `
		pub 0 _
		a pull       -> 0:0
		a nak 0 0 20s
		wall -1h
		restart
		pass 19s
		a pull       -> unacked
		pass 1s
		a pull       -> 0:0#2
		wall 2h
		pass 29s
		a ack 0 0`},
	{"a key waits for its own messages alone", Definition{Mode: Shared}, `
		pub 0 A B A _ A C
		a pull 2     -> 0:0-1
		b pull       -> 0:3 0:5
		b ack 0 0    -> fenced
		b ack 0 3-5  -> not_held
		a nak 0 0
		a ack 0 1
		b pull       -> unacked
		reads        -> 6
		restart
		b pull       -> 0:3 0:5
		pass 1s
		b pull       -> 0:0#2
		b ack 0 0
		b pull       -> 0:2
		b ack 0 2-3
		b pull       -> 0:4`},
	{"expiry is counted, and spares what is held", Definition{Mode: Shared}, `
		pub 0 A A _ _ A
		a pull 2     -> 0:0 0:2
		expire 0 4
		a pull       -> unacked expired=2
		a ack 0 0-2
		a pull       -> 0:4`},
	{"a cursor below retention goes on from the first message", Definition{}, `
		pub 0 _ _ _ _
		expire 0 3
		lag          -> 1
		a pull       -> 0:3 expired=3`},
	{"a partition that appears later is read from its beginning", Definition{Starts: map[int]uint64{0: 2}}, `
		pub 0 _ _
		pub 1 _ _
		restart
		a pull
		grow 2
		a pull       -> 1:0-1`},
	{"the cursor moves past what the filter rejects", Definition{}, `
		pub 0 x _ x x _ x
		a pull       -> 0:1 0:4
		a ack 0 2    -> not_held
		a ack 0 4
		restart
		lag          -> 0`},
	{"a window bounds what is held", Definition{}, `
		pub 0 _ _ _
		a pull 9 2   -> 0:0-1
		a pull 9 2   -> unacked
		a ack 0 0
		a pull 9 2   -> 0:2`},
	{"each broadcast member has its own cursor", Definition{Mode: Broadcast}, `
		pub 0 _ _
		a pull       -> 0:0-1
		a ack 0 1
		b pull       -> 0:0-1
		b ack 0 0
		restart
		a pull
		b pull       -> 0:1
		a forget     -> conflict
		a leave
		a forget
		restart
		a pull       -> 0:0-1`},
	{"a seek takes back what is held", Definition{}, `
		pub 0 _ _ _
		a pull       -> 0:0-2
		a ack 0 1
		seek 0 4     -> out_of_range
		seek 0 1
		a ack 0 2    -> not_held
		restart
		a pull       -> 0:1-2`},
}

func TestTranscripts(t *testing.T) {
	for _, transcript := range transcripts {
		t.Run(transcript.name, func(t *testing.T) { play(t, transcript.def, transcript.script) })
	}
}

type player struct {
	*broker
	joined map[string]*Member
	reads  uint64
}

func play(t testing.TB, def Definition, script string) *broker {
	p := &player{broker: newBroker(t, def, 1, 3), joined: map[string]*Member{}}
	for i, line := range strings.Split(script, "\n")[1:] {
		step, want, _ := strings.Cut(line, "->")
		words, act := strings.Fields(step), p.operate
		if len(words[0]) == 1 {
			act = p.request
		}
		if got := strings.Join(act(append(words, "", "", "")), " "); got != strings.TrimSpace(want) {
			t.Fatalf("step %d: %s gave %q", i+1, strings.TrimSpace(line), got)
		}
		p.store()
	}
	return p.broker
}

func number(word string) int {
	if word == "r" {
		return Redriven
	}
	n, _ := strconv.Atoi(word)
	return n
}

func show(partition int, grant Grant) string {
	text := strings.Replace(fmt.Sprint(partition, ":", grant.From), strconv.Itoa(Redriven), "r", 1)
	if grant.Len() > 1 {
		text += fmt.Sprint("-", grant.To-1)
	}
	if grant.Attempt > 1 {
		text += fmt.Sprint("#", grant.Attempt)
	}
	return text
}

func code(err error) []string {
	if err == nil {
		return nil
	}
	return []string{string(protocol.AsError(err, "uncoded").Code)}
}

func (p *player) operate(w []string) (result []string) {
	duration, _ := time.ParseDuration(w[1])
	switch n := number(w[1]); w[0] {
	case "pub":
		for _, key := range strings.Join(w[2:], "") {
			p.publish(n, 1, message{key: uint64(key) % '_', rejected: key == 'x'})
		}
	case "grow":
		p.grow(n)
	case "attempts":
		p.topic.MaxAttempts = n
		p.Configure(p.topic)
	case "recreate":
		p.topic.DeadLetters, p.logs[Redriven] = p.topic.DeadLetters+1, nil
		p.Configure(p.topic)
	case "expire":
		p.first[n] = uint64(number(w[2]))
	case "pass":
		p.pass(duration)
	case "wall":
		p.now.Wall = p.now.Wall.Add(duration)
	case "restart":
		p.restart()
		clear(p.joined)
	case "copy", "move":
		p.copyDeadLetters(w[0] == "move")
		for _, m := range p.logs[Redriven] {
			result = append(result, show(m.from.Partition, Grant{One(m.from.Offset), m.from.Attempts}))
		}
	case "redrive":
		return []string{fmt.Sprint(p.Redrive(0))}
	case "seek":
		return code(p.Seek("", map[int]uint64{n: uint64(number(w[2]))}))
	case "lag":
		return []string{fmt.Sprint(p.Cursors()[0].Lag)}
	case "reads":
		return []string{fmt.Sprint(p.reads)}
	case "owners":
		for _, c := range p.Cursors() {
			result = append(result, c.Member)
		}
	case "members":
		for _, m := range p.Members() {
			result = append(result, m.Name)
		}
	default:
		p.t.Fatalf("no step %q", w[0])
	}
	return result
}

func (p *player) request(w []string) []string {
	now, name, verb := p.now.Monotonic, w[0], w[1]
	if verb == "join" || p.joined[name] == nil && (verb == "pull" || verb == "sub") {
		m, err := p.Join(now, name)
		if err != nil {
			return code(err)
		}
		p.joined[name] = m
	}
	from, to, _ := strings.Cut(w[3], "-")
	m, partition, s := p.joined[name], number(w[2]), Span{uint64(number(from)), uint64(number(cmp.Or(to, from))) + 1}
	switch verb {
	case "join":
	case "sub":
		p.BeginPull(now, m, 0)
	case "pull":
		p.BeginPull(now, m, 0)
		defer p.EndPull(now, m)
		return p.take(m, cmp.Or(number(w[2]), 100), number(w[3]))
	case "take":
		return p.take(m, 100, 0)
	case "ack":
		return code(p.Ack(now, m, partition, s))
	case "nak":
		delay, _ := time.ParseDuration(w[4])
		return code(p.Nak(now, m, partition, s, cmp.Or(delay, Backoff)))
	case "release":
		return code(p.Release(now, m, partition, s))
	case "renew":
		return code(p.Renew(now, m))
	case "leave":
		p.Leave(m)
	case "forget":
		return code(p.Forget(name))
	default:
		p.t.Fatalf("no request %q", verb)
	}
	return nil
}

// take delivers from one partition.
func (p *player) take(m *Member, limit, window int) (result []string) {
	for partition := -1; limit > 0; {
		offer, reason := p.Offer(m, limit, window)
		if len(offer.Spans) == 0 {
			if result == nil && reason != "" {
				result = append(result, string(reason))
			}
			break
		}
		if partition >= 0 && partition != offer.Partition {
			p.Deliver(p.now.Monotonic, offer, Found{})
			break
		}
		partition = offer.Partition
		found := p.read(offer, math.MaxInt)
		p.reads += spans(offer.Spans).count(Span{0, found.Next})
		for _, grant := range p.Deliver(p.now.Monotonic, offer, found) {
			result, limit = append(result, show(partition, grant)), limit-int(grant.Len())
		}
	}
	if n := p.TakeExpired(m); n > 0 {
		result = append(result, fmt.Sprint("expired=", n))
	}
	return result
}
