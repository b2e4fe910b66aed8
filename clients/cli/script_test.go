package cli

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/process"
)

// TestScripts gives each script a real broker, configured by the script's broker.yaml if it has one.
func TestScripts(t *testing.T) {
	scripts, _ := filepath.Glob("testdata/*.txtar")
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			var broker *process.Broker
			testscript.Run(t, testscript.Params{
				Files: []string{script},
				Setup: func(env *testscript.Env) error {
					config, _ := os.ReadFile(filepath.Join(env.WorkDir, "broker.yaml"))
					broker = process.Start(env.T().(testing.TB), process.Options{Config: string(config)})
					env.Setenv("PATH", filepath.Dir(process.Binary(t))+":"+env.Getenv("PATH"))
					env.Setenv("IMAGO_SERVER", broker.Addr)
					env.Setenv("DATA", broker.Data)
					env.Setenv("CONFIG", broker.ConfigPath)
					return nil
				},
				Cmds: map[string]func(*testscript.TestScript, bool, []string){
					"exits": exits,
					"await": awaitCommand,
					"broker": func(_ *testscript.TestScript, _ bool, args []string) {
						map[string]func(){
							"stop": broker.Stop, "restart": broker.Restart, "hangup": func() { broker.Signal(syscall.SIGHUP) },
						}[args[0]]()
					},
				},
			})
		})
	}
}

// exits CODE COMMAND... runs a command that must fail with exactly that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// awaitCommand is "await COMMAND...", which runs a command until it succeeds.
func awaitCommand(ts *testscript.TestScript, _ bool, args []string) {
	if !await.Holds(func() bool { return ts.Exec(args[0], args[1:]...) == nil }) {
		ts.Fatalf("it never succeeded")
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	visit(rootCommand(""), func(cmd *cobra.Command) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a summary or an example of itself", cmd.CommandPath())
		}
	})
}
