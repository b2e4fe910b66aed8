package faults

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/cluster/zktest"
)

func TestSoakAnEnsembleLosesAServerAndNoBrokerNotices(t *testing.T) {
	c := newCluster(t, 4*time.Second) // the default
	servers := zktest.StartEnsemble(t)
	c.ensemble = servers[0].Addr() + "," + servers[1].Addr() + "," + servers[2].Addr()
	tr := busyShard(c)
	master := c.awaitCalm("a")
	events := func() (count int) {
		for _, b := range c.brokers {
			count += strings.Count(b.Log(), "changed the shard") + strings.Count(b.Log(), "no session with ZooKeeper")
		}
		return count
	}
	before := events()

	type loss struct {
		mode   string
		frozen bool
	}
	losses := []loss{{"leader", false}}
	if os.Getenv("IMAGO_SOAK") == "1" {
		losses = slices.Repeat([]loss{{"leader", false}, {"follower", false}, {"leader", true}, {"follower", true}}, 2)
	}
	for round, lost := range losses {
		t.Logf("%s losing %+v", time.Now().Format(clock), lost)
		i := -1
		await.Until(t, "the ensemble has a "+lost.mode, func() bool {
			i = slices.IndexFunc(servers, func(s *zktest.Server) bool { return s.Mode() == lost.mode })
			return i >= 0
		})
		if lost.frozen {
			must(t, servers[i].Freeze())
		} else {
			servers[i].Stop()
		}
		rest(t.Context(), 2*c.session) // the length of the fault, in which a lost session would expire
		for _, b := range c.brokers {
			b.telnet().Play(fmt.Sprintf("> TOPIC CREATE made-%d-%d\n+OK ...", round, b.id))
		}
		tr.awaitProgress(0)
		if c.awaitCalm("a") != master || events() != before {
			t.Fatal("a broker lost its session, or the shard changed")
		}
		if round < len(losses)-1 {
			must(t, servers[i].Restart())
		}
	}
	tr.checkFlawless()

	master.Kill() // two servers are enough to elect
	others(c.brokers, master)[0].awaitSuccessor(master)
	master.Restart()
	tr.awaitProgress(0)
	tr.finish()
}
