// Command profiled is the imago command with a CPU profiler, for the benchmark. One SIGUSR1 starts a
// profile, and the next writes it to cpu.pprof in the working directory.
package main

import (
	"bytes"
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"

	"github.com/imagomq/imago/clients/cli"
)

func main() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			if err := profileUntil(signals); err != nil {
				log.Fatal(err)
			}
		}
	}()
	os.Exit(cli.Main(""))
}

func profileUntil(stop <-chan os.Signal) error {
	var profile bytes.Buffer
	if err := pprof.StartCPUProfile(&profile); err != nil {
		return err
	}
	<-stop
	pprof.StopCPUProfile()
	if err := os.WriteFile("cpu.part", profile.Bytes(), 0o600); err != nil {
		return err
	}
	return os.Rename("cpu.part", "cpu.pprof")
}
