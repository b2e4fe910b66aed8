package group

import "time"

// Found is what the engine found on reading an offer's spans in order. The zero value says that it
// read nothing, which is also the answer when the start has expired meanwhile.
type Found struct {
	Next   uint64 // every offered offset below this was looked at
	Passed []Span // ascending: what the filter rejected, or is damaged, and is never to be delivered
	Keys   []Key  // ascending: in shared mode, the messages that have a key
}

// Key is the hash of a message's key.
type Key struct{ Offset, Hash uint64 }

// Grant is a run of messages that a member now holds.
type Grant struct {
	Span
	Attempt int // from 1
}

// Deliver decides which of the messages found are the member's, and returns them in order.
func (g *Group) Deliver(now time.Duration, offer Offer, found Found) []Grant {
	m := offer.member
	c := m.reader.byPartition[offer.Partition]
	if c.readFor == m {
		g.stirred = g.stirred || c.wanted
		c.readFor, c.wanted = nil, false
	}
	replaced := c.partition >= Redriven && offer.deadLetters != g.topic.DeadLetters
	if g.ensureAssigned(); replaced || !g.eligible(m) || !c.serves(m) {
		return nil
	}
	d := delivery{cursor: c, found: found, room: min(offer.room(), uint64(offer.Max))}
	end := c.barrier(min(found.Next, g.bounds(c.partition).To))
	for _, s := range offer.Spans {
		s.To = min(s.To, end)
		d.takeReady(s)
		d.takeUnseen(s)
	}
	for _, grant := range d.grants {
		c.addHold(hold{grant.Span, m, now})
	}
	return d.grants
}

// delivery is one walk through what was found, in order of offset.
type delivery struct {
	*cursor
	found  Found // less what the walk has left behind
	room   uint64
	grants []Grant
}

func (d *delivery) takeReady(s Span) {
	for d.room > 0 {
		run := d.ready.first(s)
		if run.empty() {
			return
		}
		run, attempt, passed := d.uniform(run)
		if s.From = run.To; passed {
			d.finish(run)
		} else {
			d.ready.remove(run)
			d.grant(run, attempt)
		}
	}
}

func (d *delivery) takeUnseen(s Span) {
	for d.headroom() > 0 {
		// A run that starts before s was given back since the offer, and must not be overtaken.
		run := d.open.first(Span{d.scan, s.To})
		if run.empty() || run.From < s.From {
			return
		}
		run, attempt, passed := d.uniform(run)
		stalled := attempt > 1 && d.stalled(run.From)
		if passed && !stalled {
			d.finish(run)
			d.scan = run.To
			continue
		}
		if d.room == 0 {
			return
		}
		run.To = min(run.To, run.From+d.headroom())
		d.admit(run, attempt, stalled)
	}
}

// admit makes a run outstanding, and grants what need not wait.
func (d *delivery) admit(run Span, attempt int, stalled bool) {
	keys := d.found.Keys
	for at := run.From; at < run.To && d.room > 0; at = d.scan {
		for len(keys) > 0 && keys[0].Offset < at {
			keys = keys[1:]
		}
		part, waits := Span{at, min(run.To, at+d.room)}, stalled
		if d.shared() && len(keys) > 0 {
			part.To = min(part.To, max(keys[0].Offset, at+1))
			if keys[0].Offset == at && d.keys.push(keys[0]) {
				waits = true
			}
		}
		d.scan, d.outstanding = part.To, d.outstanding+part.Len()
		if !waits {
			d.grant(part, attempt)
		}
		if d.headroom() == 0 {
			break
		}
	}
	d.found.Keys = keys
}

// uniform cuts a run down to its first messages that share an attempt number and are all passed
// over, or else all fit in the room that is left.
func (d *delivery) uniform(run Span) (_ Span, attempt int, passed bool) {
	attempt = 1
	if i := d.searchRetries(run.From); i < len(d.retries) {
		r := d.retries[i]
		if run.To = min(run.To, r.offset); r.offset == run.From {
			run, attempt = One(r.offset), int(r.attempts)+1
		}
	}
	for len(d.found.Passed) > 0 && d.found.Passed[0].To <= run.From {
		d.found.Passed = d.found.Passed[1:]
	}
	if len(d.found.Passed) > 0 {
		skip := d.found.Passed[0]
		if skip.From <= run.From {
			return run.clip(skip), attempt, true
		}
		run.To = min(run.To, skip.From)
	}
	run.To = min(run.To, run.From+d.room)
	return run, attempt, false
}

func (d *delivery) grant(run Span, attempt int) {
	d.room -= run.Len()
	if last := len(d.grants) - 1; last >= 0 && d.grants[last].To == run.From && d.grants[last].Attempt == attempt {
		d.grants[last].To = run.To
		return
	}
	d.grants = append(d.grants, Grant{run, attempt})
}
