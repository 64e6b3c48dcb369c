package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/testbed"
)

// browser is a tab of headless Chromium that can reach only loopback.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu     sync.Mutex
	errors []string
}

func newBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testbed.Need(t, "chromium")), chromedp.NoSandbox,
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.WSURLReadTimeout(testbed.Patience))
	ctx, stop := context.WithTimeout(context.Background(), 4*testbed.Patience)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, leave := chromedp.NewContext(ctx)
	t.Cleanup(func() { leave(); quit(); stop() })
	b, messages := &browser{t: t, ctx: ctx}, chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Type == "error" || m.IsException() {
				b.mu.Lock()
				b.errors = append(b.errors, m.String())
				b.mu.Unlock()
			}
		}
	}()
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// until waits for a JavaScript expression to be true.
func (b *browser) until(expression string) {
	b.t.Helper()
	testbed.Eventually(b.t, expression, func() bool {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if err != nil {
			b.t.Fatal(expression, err)
		}
		return holds
	})
}

func (b *browser) shows(selector, text string) {
	b.t.Helper()
	b.until(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
}

// keys types at the element that has the focus, which it first moves if there is a selector.
func (b *browser) keys(selector, keys string) {
	b.t.Helper()
	if selector != "" {
		b.until(fmt.Sprintf("(document.querySelector(%[1]q)?.focus(), document.activeElement.matches(%[1]q))", selector))
	}
	b.do(chromedp.KeyEvent(keys))
}

func (b *browser) look(scheme string, width, height int64) {
	b.t.Helper()
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
		b.t.Fatal(err)
	}
	b.do(chromedp.EmulateViewport(width, height))
}

// wasQuiet fails on a script's error or a breach of the content policy, which any outside request is.
func (b *browser) wasQuiet() {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, text := range b.errors {
		if !regexp.MustCompile(`status of 40[01]`).MatchString(text) {
			b.t.Error("the console has:", text)
		}
	}
}

func startDemo(t *testing.T) string {
	line := testbed.Start(t, []string{"TMPDIR=" + t.TempDir()}, "demo").Await("The dashboard is at")
	return regexp.MustCompile(`http://\S+`).FindString(line)
}

func TestDashboard(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)

	// The demo brings every section to life.
	b.do(chromedp.Navigate(startDemo(t)))
	b.until(`parseFloat(document.querySelector("#tiles .allowed b")?.innerText) > 0`)
	b.until(`document.querySelectorAll(".spark canvas").length === 7`)
	b.shows("#notices", "downloads")
	b.shows("#uncovered", "GET /archive/")
	b.shows("#over", "user=")
	b.shows("#comparison", "its limit or way of counting differs")
	b.look("dark", 360, 740)
	b.until(`getComputedStyle(document.body).backgroundColor === "rgb(13, 18, 23)" && document.documentElement.scrollWidth <= 360`)
	b.look("light", 1280, 800)

	// An operator gets in with the token, and works by keyboard on a key that is markup.
	const markup = `<img/src=x/onerror=alert(1)>`
	s := testbed.Serve(t, "--admin-token", "sésame", "--policy", testbed.Policy(t, `
attributes: {user: {}}
seats: {total: 7, levels: [{name: all_work}]}
rules: [{name: api, by: [user], limit: 1/1h}]`))
	body := `{"attributes": {"user": ` + strconv.Quote(markup) + `}}`
	s.Check(body)
	s.Check(body)
	b.do(chromedp.Navigate("http://" + s.Admin))
	b.keys("#login input", "wrong"+kb.Enter)
	b.shows("#login", "not the token")
	b.until(`document.querySelector("#login input").value = "sésame"`)
	b.keys("#login input", kb.Enter)
	b.shows("#over", markup)
	b.shows("#tables", "all_work")

	b.keys("#over button", kb.Enter)
	b.shows("#lookup-result", "over limit")
	b.keys("", kb.Tab+kb.Tab+kb.Enter) // past Look up, to Reset
	b.shows("dialog", "Reset")
	b.keys("", "a mistake"+kb.Enter)
	b.shows("#lookup-result", "ok")
	s.Await(`"reason":"a mistake"`)

	b.keys("#explain input", "user=ann"+kb.Enter)
	b.shows("#explain-result", "it allows 1/1h to user=ann")

	b.keys(`[aria-label="Shadow api"]`, kb.Enter)
	b.keys(`#change [name=reason]`, markup+kb.Enter)
	b.shows("#control-list", markup)
	if first, second := s.Check(body), s.Check(body); first.Status != 200 || second.Status != 200 {
		t.Errorf("in shadow: %d, %d", first.Status, second.Status)
	}
	b.keys("#control-list button", kb.Enter)
	b.keys(`#change [name=reason]`, "done"+kb.Enter)
	b.shows("#control-list", "No control is in force")
	b.until(`document.images.length === 1`)
	b.wasQuiet()

	s.Stop()
	b.shows("#live", "no answer")
}

// TestScreenshots draws docs/dashboard.png, and others to look at.
func TestScreenshots(t *testing.T) {
	dir := os.Getenv("WEIR_SCREENSHOTS")
	if dir == "" {
		t.Skip("set WEIR_SCREENSHOTS to a directory")
	}
	b, url := newBrowser(t), startDemo(t)
	testbed.Fetch(t, "POST", url+"api/controls", `{"kind": "key_limit", "rule": "api", "key": [{"name": "user", "value": "ann"}],
		"limit": "50/1s", "for": "2d", "reason": "Importing her projects"}`, "Content-Type", "application/json")
	b.do(chromedp.Navigate(url), chromedp.Sleep(75*time.Second))
	save := func(name, scheme string, width, height int64, shot chromedp.Action[[]byte]) {
		b.look(scheme, width, height)
		b.do(chromedp.Sleep(1500 * time.Millisecond))
		image, err := chromedp.Run(b.ctx, shot)
		if err != nil {
			t.Fatal(err)
		}
		testbed.WriteFile(t, filepath.Join(dir, name+".png"), string(image))
	}
	save("dashboard", "light", 1400, 1156, chromedp.CaptureScreenshot())
	b.keys("#over button", kb.Enter)
	b.keys("#explain input", "user=ann path=/api/search"+kb.Enter)
	b.until("(scrollTo(0, 0), true)")
	save("dark", "dark", 1400, 900, chromedp.FullScreenshot(100))
	save("phone", "light", 390, 844, chromedp.FullScreenshot(100))
	b.keys("#add-emergency", kb.Enter)
	save("dialog", "dark", 390, 844, chromedp.CaptureScreenshot())
	b.wasQuiet()
}
