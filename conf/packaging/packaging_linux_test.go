// Package packaging holds what `make dist` and the Dockerfile build from. Its tests run each kind of
// installation outside the checkout, as a user who is not root, and install nothing on the machine.
package packaging

import (
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/conf"
)

func TestDebianPackage(t *testing.T) {
	u, dist := newUser(t), t.TempDir()
	shell(t, ".", `VERSION=v1.2.3-4-gabcdef0 ./build "$1" "linux/$2"`, dist, runtime.GOARCH)
	shell(t, dist, `sha256sum --check SHA256SUMS && dpkg-deb -x ./*.deb "$1" && dpkg-deb -e ./*.deb control &&
		tar -xzf ./*.tar.gz && cmp ./*/imago "$1/usr/bin/imago"`, u.root)
	expect(t, shell(t, dist, `dpkg-deb -f ./*.deb Version`), "1.2.3+4+gabcdef0\n")
	expect(t, shell(t, dist, `cat control/conffiles`), "/etc/imago/imago.yaml\n")
	expect(t, shell(t, dist, `dpkg-deb -c ./*.deb | awk '$2 != "root/root" || $1 !~ /^(.rwxr-xr-x|-rw-r--r--|l.*)$/'`), "")
	// dpkg removes only what a package holds, so the messages are safe from it if its scripts leave them be.
	expect(t, shell(t, dist, `dpkg-deb -c ./*.deb | awk '$6 ~ "^./var"'; awk '/(^|[;&|] *|\t)(rm|userdel) /' control/p*`), "")
	shell(t, filepath.Join(u.root, "usr/share"),
		`test -s bash-completion/completions/imago -a -s zsh/vendor-completions/_imago -a -s fish/vendor_completions.d/imago.fish`)

	program, err := elf.Open(filepath.Join(u.root, "usr/bin/imago"))
	must(t, err)
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("the program is not static")
	}

	unit, err := os.ReadFile(filepath.Join(u.root, "usr/lib/systemd/system/imago.service"))
	must(t, err)
	start := regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindSubmatch(unit)[1]
	broker := u.mainJob(strings.ReplaceAll(" "+string(start), " /", " "+u.root+"/"))
	expect(t, u.run(`imago-pub orders third && imago-sub orders --drain`), "first\nsecond\nthird\n")
	expect(t, u.run(`imago version | cut -d' ' -f2`), "v1.2.3-4-gabcdef0\n")

	// The unit reloads by SIGHUP, and stops by SIGTERM. A minimal system has no /bin/kill, which is in procps.
	expect(t, shell(t, dist, `dpkg-deb -f ./*.deb Depends`), "passwd, procps\n")
	shell(t, u.root, `echo '  - name: added' >> etc/imago/imago.yaml`)
	must(t, broker.Process.Signal(syscall.SIGHUP))
	u.run(`until imago topic info added; do sleep 0.05; done`)
	must(t, broker.Process.Signal(syscall.SIGTERM))
	must(t, broker.Wait())
}

func TestGoInstallFromAClone(t *testing.T) {
	u := newUser(t)
	// The clone has what a commit of the working tree would, and is gone before the program runs.
	shell(t, "../..", `export GIT_DIR=$1/git GIT_WORK_TREE=$PWD && git init -q && git add -A && git checkout-index -a --prefix="$1/clone/" &&
		unset GIT_DIR GIT_WORK_TREE && cd "$1/clone" && GOBIN=$2/usr/bin CGO_ENABLED=0 go install -trimpath . && rm -rf "$1/clone"`,
		t.TempDir(), u.root)
	u.mainJob("imago serve")
}

func TestContainerLetsNobodyInUnasked(t *testing.T) {
	if _, err := conf.Load("container.yaml", nil); err == nil || !strings.Contains(err.Error(), "allow_anonymous") {
		t.Errorf("with no users: %v", err)
	}
	t.Setenv("IMAGO_ALLOW_ANONYMOUS", "true")
	_, err := conf.Load("container.yaml", nil)
	must(t, err)
}

// user runs what is installed under root, in an empty home and with an environment of its own.
type user struct {
	t          *testing.T
	root, home string
	credential *syscall.Credential // nil unless the test runs as root
	server     string
}

func newUser(t *testing.T) *user {
	folder := t.TempDir()
	u := &user{t: t, root: filepath.Join(folder, "root"), home: filepath.Join(folder, "home")}
	shell(t, folder, `mkdir root home && chmod 755 .. . root`)
	if os.Geteuid() == 0 {
		const nobody = 65534
		u.credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		must(t, os.Chown(u.home, nobody, nobody))
	}
	return u
}

// mainJob publishes, kills the broker, reads it all back from another, and returns that one.
func (u *user) mainJob(serve string) *exec.Cmd {
	broker := u.serve(serve)
	u.run(`test "$(id -u)" != 0 && printf 'first\nsecond\n' | imago pub orders`)
	must(u.t, broker.Process.Kill())
	_ = broker.Wait()
	broker = u.serve(serve)
	expect(u.t, u.run(`imago sub orders --drain`), "first\nsecond\n")
	return broker
}

func (u *user) serve(line string) *exec.Cmd {
	broker := u.command("exec " + line + " --listen 127.0.0.1:0 --http 127.0.0.1:0")
	broker.Stderr = u.t.Output()
	output, err := broker.StdoutPipe()
	must(u.t, err)
	must(u.t, broker.Start())
	u.t.Cleanup(func() { _ = broker.Wait() }) // the test's context has killed it
	_, err = fmt.Fscanf(bufio.NewReader(output), "imago ready listen=%s", &u.server)
	must(u.t, err)
	return broker
}

func (u *user) run(script string) string {
	u.t.Helper()
	return outputOf(u.t, u.command(script))
}

func (u *user) command(script string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.t.Context(), 2*time.Minute)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", "-c", script)
	cmd.Dir, cmd.SysProcAttr = u.home, &syscall.SysProcAttr{Credential: u.credential}
	cmd.Env = []string{"HOME=" + u.home, "PATH=" + u.root + "/usr/bin:/usr/bin:/bin", "IMAGO_SERVER=" + u.server}
	return cmd
}

// shell runs a script as the test's own user.
func shell(t *testing.T, folder, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Dir = folder
	return outputOf(t, cmd)
}

func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var output, complaints bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &complaints
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, &output, &complaints)
	}
	return output.String()
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
