package faults

import (
	"strings"
	"syscall"
	"testing"
)

func TestOnlyTheTrueMasterSaysWhereAPartitionEnds(t *testing.T) {
	// Each leaves the old master unaware of the election, and returns what lets it answer requests.
	for name, isolate := range map[string]func(*broker) (wake func()){
		"not one that wakes to old heartbeats": pauseProcess,
		"not one that its replicas have left":  func(*broker) func() { return func() {} },
		"not one that hears nothing": func(b *broker) func() {
			b.fromPeers.Stall()
			return func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, quick)
			c.add("a", proxied)
			c.add("a", proxied)
			newTraffic(c, 1)
			old := c.awaitCalm("a")
			successor, conn := others(c.brokers, old)[0], old.telnet()
			fill(c, topic, 0, 1)
			conn.Play("> GET t 0 2 format=batch\n-ERR out_of_range first=0 next=1 ...")

			old.toZooKeeper.Stall()
			wake := isolate(old)
			successor.awaitSuccessor(old)
			successor.telnet().Play("> PUB t key=k :1\n+OK ...\n> GET t 0 3\n-ERR out_of_range first=0 next=2 ...")
			questions := []string{"GET t 0 2", "GET t 0 last", "FIND t key=k"}
			conn.Send(strings.Join(questions, " format=batch\n") + " format=batch\n")
			wake()
			for _, question := range questions {
				if reply := conn.Line(); !strings.HasPrefix(reply, "-ERR unavailable ") {
					t.Errorf("%s: %s", question, reply)
				}
			}
		})
	}
}

func TestAReplicaThatWasSilentIsHeardAgain(t *testing.T) {
	c := newCluster(t, quick)
	master, replica := inseparablePair(c)
	fill(c, topic, 0, 1)
	replica.pause()
	conn := master.telnet()
	conn.Play("> GET t 0 2 format=batch\n-ERR unavailable ...\n> GET t 0 0\nMSG t 0 0 ...\n0 ...\n+OK count=1 ...")
	replica.Signal(syscall.SIGCONT)
	fill(c, topic, 1, 1)
	conn.Play("> GET t 0 last\n+OK count=0 next=2 ...")
}
