// Command imago is a persistent message broker, and the tool that talks to it.
package main

import (
	"os"

	"github.com/imagomq/imago/clients/cli"
)

// version is set by the linker in a release.
var version string

func main() { os.Exit(cli.Main(version)) }
