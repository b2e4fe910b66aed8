package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest/await"
)

// crowdAddress makes the test binary the clients' process, so that they have their own descriptors
// and their memory is not counted.
const crowdAddress = "IMAGO_TEST_CROWD"

func crowdSize() int {
	if os.Getenv("IMAGO_SOAK") == "1" {
		return 10_000
	}
	return 2000
}

// runCrowd connects, and takes each further step when a line comes on standard input.
func runCrowd(address string) (status int) {
	sockets := make([]net.Conn, crowdSize())
	for i := range sockets {
		socket, err := net.Dial("tcp", address)
		if err == nil {
			_, _ = io.WriteString(socket, "PING\n")
			_, err = io.ReadFull(socket, make([]byte, len("INFO {}\r\nPONG\r\n")))
		}
		if err != nil {
			fmt.Println(err)
			return 1
		}
		sockets[i] = socket
	}
	steps := bufio.NewScanner(os.Stdin)
	fmt.Println("idle")
	steps.Scan()
	for i := 0; i < len(sockets); i += 200 {
		_, _ = io.WriteString(sockets[i], strings.Repeat("PUB big :500000\n", 100))
	}
	for _, b := range []byte("PUB echo 99\nab") {
		for i := 1; i < len(sockets); i += 4 {
			_, _ = sockets[i].Write([]byte{b})
		}
	}
	fmt.Println("unruly")
	steps.Scan()
	runtime.KeepAlive(sockets)
	return 0
}

func liveMemory() int {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

func TestSoakCrowd(t *testing.T) {
	f := serve(t, listen(t), Options{})
	memory, goroutines := liveMemory(), runtime.NumGoroutine()
	crowd := exec.CommandContext(t.Context(), os.Args[0])
	crowd.Env = append(os.Environ(), crowdAddress+"="+f.server.listener.Addr().String())
	steps, err := crowd.StdinPipe()
	check(t, err)
	output, err := crowd.StdoutPipe()
	check(t, err)
	check(t, crowd.Start())
	reports := bufio.NewScanner(output)
	reach := func(stage string, memoryBound int) {
		t.Helper()
		if reports.Scan(); reports.Text() != stage {
			t.Fatalf("the clients say %q, want %q", reports.Text(), stage)
		}
		c := f.connect()
		c.send("PUB do :served\n")
		c.expect("served")
		grown := liveMemory() - memory
		t.Logf("%d %s connections: %d KiB", f.server.Connections(), stage, grown>>10)
		if grown > memoryBound || f.server.Connections() < crowdSize() {
			t.Errorf("want %d connections in %d KiB", crowdSize(), memoryBound>>10)
		}
	}

	reach("idle", crowdSize()*4<<10)
	if grown := runtime.NumGoroutine() - goroutines; grown > 20 {
		t.Errorf("idle connections have %d goroutines", grown)
	}
	fmt.Fprintln(steps)
	reach("unruly", crowdSize()*4<<10+crowdSize()/200*4*maxUnsent)
	check(t, steps.Close())
	check(t, crowd.Wait())
	await.Until(t, "the crowd has gone", func() bool { return f.server.Connections() == 2 })
}
