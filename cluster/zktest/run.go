package zktest

import (
	"fmt"
	"os"
	"testing"
)

// Run is m.Run for tests that share one server, which it puts in *shared for as long as they run.
func Run(m *testing.M, shared **Server) (code int) {
	server, err := Start()
	if err == nil {
		*shared = server
		code, err = m.Run(), server.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}
