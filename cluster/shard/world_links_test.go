package shard

import "slices"

// link is a connection: what it delivers, it delivers in order, however late.
type link struct {
	replica, master *broker
	member          Member
	epoch           uint32
	hello           [simLogs]History
	helloSynced     [simLogs]uint64
	stream          *Stream[int]
	sent            [simLogs]uint64
	down            []frame
	up              [][simLogs]uint64
	told            [simLogs]uint64
	learnt          [simLogs]uint64
	resumed         bool
	replicaGone     bool
	masterGone      bool
}

type frame struct {
	log       int
	resume    *Resume
	entries   []entry
	committed uint64
}

func (w *world) dial(b *broker) {
	master := w.brokers[b.plan.Master.Broker]
	if master.machine == nil || master.self != b.plan.Master || w.oneIn(20) {
		if !w.oneIn(2) { // a dead host refuses nothing
			b.machine.Unreachable(b.plan.Epoch)
		}
		return
	}
	k := &link{replica: b, master: master, member: b.self, epoch: b.plan.Epoch}
	for i := range b.logs {
		k.hello[i], k.helloSynced[i] = b.logs[i].history(), b.logs[i].synced
	}
	b.link, w.links = k, append(w.links, k)
}

func (w *world) accept(k *link) {
	var resumes [simLogs]Resume
	for i := range resumes {
		h := k.master.logs[i].history()
		resumes[i] = Reconcile(h, k.hello[i])
		if w.flaw == ignoresEpochs && !resumes[i].Restart {
			resumes[i].Offset = min(h.Next, k.hello[i].Next)
		}
	}
	stream, err := k.master.machine.Open(k.member, k.epoch, func(i int) uint64 { return min(resumes[i].Offset, k.helloSynced[i]) })
	if err != nil {
		k.masterGone = true
		return
	}
	for _, old := range w.links {
		if old.master == k.master && old.member == k.member && old.stream != nil {
			old.masterGone = true
		}
	}
	w.require(k.epoch == k.master.plan.Epoch, "a master counts a replica that has not stored its epoch")
	k.stream = stream
	for i := range resumes {
		k.sent[i] = resumes[i].Offset
		k.down = append(k.down, frame{log: i, resume: &resumes[i]})
	}
}

func (w *world) masterEnd(k *link) {
	if k.stream == nil {
		if w.accept(k); k.masterGone {
			return
		}
	}
	for ; len(k.up) > 0 && !w.oneIn(4); k.up = k.up[1:] {
		for i, offset := range k.up[0] {
			k.stream.Ack(i, offset)
		}
	}
	if (k.replicaGone || k.stream.Closed()) && !w.oneIn(2) {
		k.stream.Close()
		k.masterGone = true
	}
	for i := range k.master.logs {
		l := &k.master.logs[i]
		if k.sent[i] < l.first {
			k.sent[i] = l.first
			k.down = append(k.down, frame{log: i, resume: &Resume{l.first, true}})
		}
		if (k.sent[i] < l.next() || k.told[i] < l.committed) && !w.oneIn(4) {
			k.down = append(k.down, frame{log: i, entries: slices.Clone(l.entries[k.sent[i]:]), committed: l.committed})
			k.sent[i], k.told[i] = l.next(), l.committed
		}
	}
}

func (w *world) replicaEnd(k *link) {
	b := k.replica
	for ; len(k.down) > 0 && !w.oneIn(8); k.down = k.down[1:] {
		f := k.down[0]
		l := &b.logs[f.log]
		switch {
		case f.resume == nil:
			l.entries = append(l.entries, f.entries...)
			k.learnt[f.log] = f.committed
			continue
		case f.resume.Restart:
			at := f.resume.Offset
			w.require(at >= l.committed, "a log was restarted below its watermark")
			*l = simLog{make([]entry, at), at, at, at}
		default:
			w.require(f.resume.Offset >= l.committed, "a readable message was rolled back")
			l.entries, l.synced = l.entries[:f.resume.Offset], min(l.synced, f.resume.Offset)
		}
		if f.log == simLogs-1 {
			k.resumed = true
			b.machine.Reached()
		}
	}
	if k.resumed {
		var ack [simLogs]uint64
		for i := range ack {
			w.expose(b, i, min(k.learnt[i], b.logs[i].synced))
			if ack[i] = b.logs[i].synced; w.flaw == acksUnsynced {
				ack[i] = b.logs[i].next()
			}
		}
		k.up = append(k.up, ack)
	}
	if k.masterGone && !w.oneIn(2) {
		b.hangUp()
	}
}
