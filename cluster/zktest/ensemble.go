package zktest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
)

// StartEnsemble runs three servers that end with the test, and waits until they have a leader.
func StartEnsemble(tb testing.TB) (servers []*Server) {
	tb.Helper()
	peers := "initLimit=100\nsyncLimit=20\n"
	for id := 1; id <= 3; id++ {
		s, err := newServer()
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() { _ = s.Close() })
		quorum, quorumErr := FreeAddr()
		election, electionErr := FreeAddr()
		data := filepath.Join(s.dir, "data")
		err = errors.Join(quorumErr, electionErr, os.Mkdir(data, 0o700), os.WriteFile(filepath.Join(data, "myid"), fmt.Append(nil, id), 0o600))
		if err != nil {
			tb.Fatal(err)
		}
		_, electionPort, _ := net.SplitHostPort(election)
		peers += fmt.Sprintf("server.%d=%s:%s\n", id, quorum, electionPort)
		servers = append(servers, s)
	}
	var starting errgroup.Group
	for _, s := range servers {
		s.ensemble = peers
		starting.Go(s.Restart)
	}
	if err := starting.Wait(); err != nil {
		tb.Fatal(err)
	}
	return servers
}
