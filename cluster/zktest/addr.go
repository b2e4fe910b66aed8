package zktest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

// These ports lie below those that the system gives to outgoing connections.
const firstPort, ports = 12_000, 20_000

var (
	portBase  = rand.Int64N(ports)
	portsUsed atomic.Int64
)

// FreeAddr returns a loopback address for a server that restarts. A port that the system chose could
// go to some connection while the server is down.
func FreeAddr() (addr string, err error) {
	for range 100 {
		addr = "127.0.0.1:" + strconv.FormatInt(firstPort+(portBase+portsUsed.Add(1))%ports, 10)
		var probe net.Listener
		if probe, err = net.Listen("tcp", addr); err == nil {
			return addr, probe.Close()
		}
	}
	return "", err
}
