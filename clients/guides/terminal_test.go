package guides

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest/process"
)

// patience has room for a command that must first compile something.
const patience = 3 * time.Minute

// terminal is the shell in which one page is followed.
type terminal struct {
	t             *testing.T
	home, scratch string
	ports         int // stands for 4270, and the next nine for those after it
	commands      io.Writer
	finished      *os.File // gets a byte for each script that succeeds
}

func openTerminal(t *testing.T) *terminal {
	root, err := filepath.Abs(checkout)
	must(t, err)
	term := &terminal{t: t, home: t.TempDir(), scratch: t.TempDir(), ports: freePorts()}
	must(t, os.CopyFS(filepath.Join(term.home, "conf/examples"), os.DirFS(filepath.Join(root, "conf/examples"))))
	imago := process.Binary(t)

	shell := exec.Command("bash")
	shell.Dir, shell.SysProcAttr = term.home, &syscall.SysProcAttr{Setpgid: true}
	shell.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "IMAGO_") }),
		"checkout="+root, "scratch="+term.scratch, "TMPDIR="+term.scratch, "IMAGO="+imago,
		"PATH="+filepath.Dir(imago)+":"+root+"/clients/shell:"+root+"/.tools:"+os.Getenv("PATH"),
		term.move("PORT=4272"), term.move("IMAGO_SERVER=127.0.0.1:4272"),
		term.move("IMAGO_LISTEN=127.0.0.1:4272"), term.move("IMAGO_HTTP=127.0.0.1:4273"))
	commands, err := shell.StdinPipe()
	must(t, err)
	finished, err := shell.StdoutPipe()
	must(t, err)
	lifeline, held, err := os.Pipe()
	must(t, err)
	defer lifeline.Close()
	shell.ExtraFiles = []*os.File{lifeline}
	must(t, shell.Start())
	term.commands, term.finished = commands, finished.(*os.File)
	t.Cleanup(func() {
		_ = held.Close()
		_ = shell.Wait()
		if log, _ := os.ReadFile(filepath.Join(term.scratch, "log")); t.Failed() {
			t.Logf("the broker's log:\n%s", log)
		}
	})
	term.run(`source "$checkout/clients/guides/testdata/terminal.bash"; imago serve`)
	return term
}

// run fails the test unless every command of the script succeeds, and returns what they printed.
func (term *terminal) run(script string) string {
	term.t.Helper()
	term.save(filepath.Join(term.scratch, "script"), script)
	_, err := io.WriteString(term.commands, `source "$scratch/script" </dev/null >"$scratch/output" 2>&1; echo`+"\n")
	must(term.t, err)
	must(term.t, term.finished.SetReadDeadline(time.Now().Add(patience)))
	_, failure := term.finished.Read(make([]byte, 1))
	output, err := os.ReadFile(filepath.Join(term.scratch, "output"))
	must(term.t, err)
	if failure != nil {
		term.t.Fatalf("this did not succeed (%v):\n%s\nIt printed:\n%s", failure, script, output)
	}
	return string(output)
}

func (term *terminal) save(path, text string) {
	must(term.t, os.WriteFile(path, []byte(term.move(text)), 0o600))
}

var usualPort = regexp.MustCompile(`\b427\d\b`)

// move puts the terminal's ports in place of the usual ones.
func (term *terminal) move(text string) string {
	return usualPort.ReplaceAllStringFunc(text, func(port string) string { return strconv.Itoa(term.ports + int(port[3]-'0')) })
}

var (
	firstPortRun = rand.Int32N(1000)
	portRuns     atomic.Int32
)

// freePorts returns the first of ten. They are below those that the system hands out, so they stay free.
func freePorts() int {
	for {
		first := 20000 + 10*int((firstPortRun+portRuns.Add(1))%1000)
		port := first
		for ; port < first+10; port++ {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				break
			}
			_ = listener.Close()
		}
		if port == first+10 {
			return first
		}
	}
}
