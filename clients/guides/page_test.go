package guides

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const checkout = "../.."

// page is a Markdown file, parted into its fenced blocks and the rest.
type page struct {
	name   string // from the checkout
	prose  string
	blocks []block
}

type block struct {
	line           int
	language, text string
	mark, note     string // from a comment on the line before
}

var (
	fence = regexp.MustCompile("^(\\s*)(?:```|~~~)\\s*(\\w*)")
	mark  = regexp.MustCompile(`^\s*<!-- (not run|file|given): (.+) -->`)
)

func readPage(t *testing.T, name string) page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(checkout, name))
	must(t, err)
	p, lines := page{name: name}, slices.Collect(strings.Lines("\n"+string(text)))
	for i := 1; i < len(lines); i++ {
		opening := fence.FindStringSubmatch(lines[i])
		if opening == nil {
			p.prose += lines[i]
			continue
		}
		b := block{line: i, language: opening[2]}
		if m := mark.FindStringSubmatch(lines[i-1]); m != nil {
			b.mark, b.note = m[1], m[2]
		}
		for i++; i < len(lines) && !fence.MatchString(lines[i]); i++ {
			b.text += strings.TrimPrefix(lines[i], opening[1])
		}
		p.blocks = append(p.blocks, b)
	}
	return p
}

func allPages(t *testing.T) (pages []page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(checkout, pattern))
		must(t, err)
		for _, path := range paths {
			pages = append(pages, readPage(t, strings.TrimPrefix(path, checkout+"/")))
		}
	}
	return pages
}

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func (p page) anchors() (anchors []string) {
	for _, m := range heading.FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return anchors
}

func TestLinksResolve(t *testing.T) {
	for _, p := range allPages(t) {
		for _, m := range link.FindAllStringSubmatch(p.prose, -1) {
			address, err := url.Parse(m[1])
			must(t, err)
			if address.IsAbs() {
				continue
			}
			target := p.name
			if address.Path != "" {
				target = filepath.Join(filepath.Dir(p.name), address.Path)
			}
			if _, err := os.Stat(filepath.Join(checkout, target)); err != nil {
				t.Errorf("%s links to %s, which is missing", p.name, m[1])
			} else if address.Fragment != "" && !slices.Contains(readPage(t, target).anchors(), address.Fragment) {
				t.Errorf("%s links to %s, which has no such heading", p.name, m[1])
			}
		}
	}
}

func TestTheReadmeLinksEveryPage(t *testing.T) {
	readme := readPage(t, "README.md")
	for _, p := range allPages(t) {
		if strings.HasPrefix(p.name, "docs/") && !strings.Contains(readme.prose, "]("+p.name+")") {
			t.Errorf("README.md does not link to %s", p.name)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
