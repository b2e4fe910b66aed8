package guides

import (
	"errors"
	"go/ast"
	"go/build"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

const module = "github.com/imagomq/imago/"

var (
	statedLimit = regexp.MustCompile(`(\d[\d,]*) ?(\w*) <!-- ([\w/]+)\.(\w+) -->`)
	limitName   = regexp.MustCompile(`^(Max|Min)[A-Z]`)
	units       = map[string]int64{
		"": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30,
		"ms": int64(time.Millisecond), "s": int64(time.Second), "h": int64(time.Hour), "days": int64(24 * time.Hour),
	}
)

func TestTheTableOfLimitsAgreesWithTheCode(t *testing.T) {
	source := &sourceImporter{std: importer.ForCompiler(token.NewFileSet(), "gc", openCompiled), packages: map[string]*types.Package{}}
	listed := map[string]bool{"protocol.MaxReused": true} // which bounds nothing that a user does
	for _, m := range statedLimit.FindAllStringSubmatch(readPage(t, "docs/operations.md").prose, -1) {
		number, unit, folder, name := m[1], m[2], m[3], m[4]
		listed[folder+"."+name] = true
		stated, err := strconv.ParseInt(strings.ReplaceAll(number, ",", ""), 10, 64)
		must(t, err)
		pkg, err := source.Import(module + folder)
		must(t, err)
		c, ok := pkg.Scope().Lookup(name).(*types.Const)
		if !ok || c.Val().Kind() == constant.Unknown || !constant.Compare(c.Val(), token.EQL, constant.MakeInt64(stated*units[unit])) {
			t.Errorf("docs/operations.md says %s, which the code does not", m[0])
		}
	}

	for _, top := range []string{"protocol", "engine", "cluster", "conf"} {
		must(t, fs.WalkDir(os.DirFS(checkout), top, func(folder string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return err
			}
			pkg, err := source.Import(module + folder)
			if _, empty := errors.AsType[*build.NoGoError](err); empty {
				return nil
			}
			must(t, err)
			for _, name := range pkg.Scope().Names() {
				if _, ok := pkg.Scope().Lookup(name).(*types.Const); ok && limitName.MatchString(name) && !listed[folder+"."+name] {
					t.Errorf("the table of limits in docs/operations.md lacks <!-- %s.%s -->", folder, name)
				}
			}
			return nil
		}))
	}
}

// openCompiled asks the go command, since a test built with -trimpath does not know its GOROOT.
func openCompiled(path string) (io.ReadCloser, error) {
	file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
	if err != nil {
		return nil, err
	}
	return os.Open(strings.TrimSpace(string(file)))
}

// sourceImporter checks imago's packages just far enough to know their constants, unexported ones too.
type sourceImporter struct {
	std      types.Importer
	packages map[string]*types.Package
}

func (s *sourceImporter) Import(path string) (*types.Package, error) {
	folder, ours := strings.CutPrefix(path, module)
	switch {
	case s.packages[path] != nil:
		return s.packages[path], nil
	case path == "time":
		return s.std.Import(path)
	case !ours:
		return nil, errors.New("no limit depends on it")
	}
	found, err := build.ImportDir(filepath.Join(checkout, folder), 0)
	if err != nil {
		return nil, err
	}
	positions, files := token.NewFileSet(), make([]*ast.File, len(found.GoFiles))
	for i, name := range found.GoFiles {
		if files[i], err = parser.ParseFile(positions, filepath.Join(found.Dir, name), nil, 0); err != nil {
			return nil, err
		}
	}
	config := types.Config{Importer: s, IgnoreFuncBodies: true, Error: func(error) {}}
	s.packages[path], _ = config.Check(path, positions, files, nil) // the imports left out are errors
	return s.packages[path], nil
}
