package node

import (
	"cmp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// groups labels those that are furthest behind, as they are the ones to be named in an alert. Only a
// master knows its shard's part of a group.
func (s scrape) groups(topics []*engine.Topic) {
	term, err := s.node.broker.Term()
	if err != nil {
		return
	}
	var reports []protocol.GroupReport
	for _, t := range topics {
		groups, _ := term.Groups(s.visit.Context(), t) // a topic or a term that has just ended has none
		for _, g := range groups {
			if report, err := g.Report(); err == nil {
				report.Cursors = nil
				reports = append(reports, report)
			}
		}
	}
	slices.SortStableFunc(reports, func(a, b protocol.GroupReport) int { return cmp.Compare(b.Lag, a.Lag) })
	labelled := min(len(reports), maxLabelled)
	for i, r := range reports[:labelled] {
		s.group(prometheus.Labels{"topic": r.Topic, "group": r.Name}, reports[i:i+1])
	}
	if rest := reports[labelled:]; len(rest) > 0 {
		s.group(prometheus.Labels{"topic": otherLabel, "group": otherLabel}, rest)
	}
}

func (s scrape) group(labels prometheus.Labels, reports []protocol.GroupReport) {
	var sum protocol.Progress
	var members, dead float64
	for _, r := range reports {
		sum.Add(r.Progress)
		members += float64(len(r.Members))
		dead += float64(r.DeadLetters)
	}
	s.gauge("group_lag_messages", "Messages that the group has not finished.", labels, float64(sum.Lag))
	s.gauge("group_lag_seconds", "The age of the oldest of them.", labels, time.Duration(sum.LagTime).Seconds())
	s.gauge("group_in_flight_messages", "Messages that members hold.", labels, float64(sum.InFlight))
	s.gauge("group_retrying_messages", "Messages that await another attempt.", labels, float64(sum.Retrying))
	s.gauge("group_expired_messages", "Messages that the group has lost to retention, in all its life.", labels, float64(sum.Expired))
	s.gauge("group_dead_letters", "Dead letters that are kept.", labels, dead)
	s.gauge("group_members", "Members.", labels, members)
}
