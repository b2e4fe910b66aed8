package node_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/imagomq/imago/engine/disk/disktest"
)

// tab is a page in a real Chromium. A script error, or a request to another host, fails its test.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu     sync.Mutex
	hosts  []string // of the brokers that were opened
	faults []string
}

func openTab(t *testing.T) *tab {
	var path string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, _ = exec.LookPath(name); path != "" {
			break
		}
	}
	if path == "" {
		t.Fatal("Chromium is not on PATH")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.WSURLReadTimeout(2*time.Minute))
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &tab{t: t, ctx: ctx}
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, fault := range b.faults {
			t.Error(fault)
		}
	})
	if err := chromedp.Listen(ctx, b.watch); err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *tab) watch(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		if asked, err := url.Parse(e.Request.URL); err != nil || !slices.Contains(b.hosts, asked.Host) {
			b.faults = append(b.faults, "the page asked for "+e.Request.URL)
		}
	case *runtime.EventExceptionThrown:
		b.faults = append(b.faults, fmt.Sprintf("the page threw %+v", e.ExceptionDetails.Exception))
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *tab) open(s site, user string) {
	b.t.Helper()
	b.mu.Lock()
	b.hosts = append(b.hosts, s.Node.HTTPAddr())
	b.mu.Unlock()
	b.do(chromedp.Navigate("http://" + user + ":" + sitePassword + "@" + s.Node.HTTPAddr() + "/"))
}

// until evaluates a script until it gives true.
func (b *tab) until(script string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(30 * time.Millisecond) {
		done, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+script+")"))
		if done {
			return
		} else if time.Now().After(deadline) {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.t.Fatalf("never true: %s (%v), on the page\n%s", script, err, text)
		}
	}
}

func (b *tab) shows(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until("document.body.innerText.includes(" + strconv.Quote(text) + ")")
	}
}

// click presses the first link, button or row that is visible and whose text begins so.
func (b *tab) click(text string) {
	b.t.Helper()
	b.until(`(node => node && !node.click())([...document.querySelectorAll('a, button:enabled, summary')]
		.find(node => node.checkVisibility() && node.textContent.startsWith(` + strconv.Quote(text) + `)))`)
}

func (b *tab) enter(field, text string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(field, text))
}

func TestConsoleInChromium(t *testing.T) {
	b := openTab(t)
	for _, scene := range []func(*tab){browseEmpty, browseHostile, browseBusy, browseCluster} {
		scene(b)
	}
}

func browseEmpty(b *tab) {
	s := startSite(b.t)
	b.open(s, "root")
	b.until(`performance.getEntriesByName(location.origin + '/api/topics').length > 1`) // what follows must outlast a refresh
	b.shows("ready", "No topics yet", "imago pub orders hello", "No groups yet")
	b.click("Dead letters")
	b.shows("No dead letters")
	b.click("Shards")
	b.shows("This broker is standalone")
	b.until(`location.hash = '#/topics/%zz'`)
	b.shows("There is no such page")
	b.until(`location.hash = '#/topics/missing'`)
	b.shows("no_topic")
	s.Stop()
	b.shows("offline", "The broker does not answer")
}

func browseHostile(b *tab) {
	s := startSite(b.t, withSiteUsers)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { b.t.Error("a payload made the page call out") }))
	b.t.Cleanup(elsewhere.Close)
	markup := `"><img src="` + elsewhere.URL + `" onerror="window.ran=1"><script>window.ran=1</script>`
	s.do(fmt.Sprintf("PUB orders key=%q tag=%q id=%q h.<b>=%q :%s", "k"+markup, "t"+markup, "i"+markup, "h"+markup, "p"+markup),
		"PUB orders key=\"\\xff\" 3\r\n\x00<\xfe", fmt.Sprintf("PULL orders billing where=%q", "key == 'w"+markup+"'"))
	b.open(s, "consumer")
	b.click("orders")
	b.click("0 / 0")
	b.shows("k"+markup, "t"+markup, "i"+markup, "h.<b>", "h"+markup, "p"+markup, "00 3c fe")
	inert := `!window.ran && !document.querySelector('main img, main script')`
	b.until(inert)
	b.enter(`input[name=key]`, "k"+markup+"\r")
	b.until(`location.hash.includes('key=') && document.querySelectorAll('.message').length === 1`)
	b.until(inert)
	b.click("billing")
	b.shows("w" + markup)
	b.until(inert)
	// The page's policy would stop even a mistake in its own script.
	b.until(`(() => { try { document.body.innerHTML = '' } catch { return true } })()`)

	b.open(startSite(b.t, withSiteUsers), "publisher")
	b.until(`location.hash = '#/topics/others'`)
	b.shows("the user publisher needs any right")
}

func browseBusy(b *tab) {
	s := startSite(b.t, onDisk(disktest.New(1)))
	requests := []string{"TOPIC CREATE wide partitions=2000", "TOPIC CREATE orders max_attempts=1"}
	for i := range 120 {
		requests = append(requests, fmt.Sprintf("PUB orders :order %d.", i), fmt.Sprintf("TOPIC CREATE t%d", i))
	}
	s.do(append(requests, "PULL orders billing from=first member=worker-1 lease=1h max=1", "NAK orders billing 0 0")...)
	b.open(s, "root")
	b.until(`document.querySelector('.curve')`)
	s.do("PUB wide :now")
	b.until(`document.querySelector('[aria-label="Publish to stored"] .curve')`)

	b.click("Topics")
	b.shows("1–50 of 122")
	b.enter(`input[type=search]`, "WID")
	b.click("wide")
	b.shows("1–10 of 2,000")
	b.click("Next offset")
	b.until(`document.querySelector('tbody td:nth-child(4)').textContent === '1'`)

	b.click("Groups")
	b.click("billing")
	b.shows("worker-1", "119")
	b.click("orders")
	b.shows("order 119.")
	b.click("Oldest")
	b.shows("order 0.", "order 49.")
	b.click("Newer")
	b.shows("order 50.")
	b.click("Dead letters")
	b.click("orders.billing.dead")
	b.click("0 / 0")
	b.shows("order 0.", "h.imago-dead-attempts")
}

func browseCluster(b *tab) {
	start := siteCluster(b.t)
	first, replica, second := start(1, "a"), start(2, "a"), start(3, "b")
	first.await("/api/shards", second.Addr)
	first.do("TOPIC CREATE orders", "PUB orders partition=0 :on one shard", "PUB orders partition=1 :on the other")
	b.open(first, "root")
	b.click("Shards")
	b.shows("serving", "replica", replica.Addr, second.Addr)
	b.click("Topics")
	b.click("orders")
	b.shows("on one shard")
	b.click("1")
	b.shows("on the other")
}
