package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Browser is headless Chromium, driven over WebDriver.
type Browser struct {
	t       testing.TB
	session string
}

type object = map[string]any

// NewBrowser starts a browser that can resolve no name, for the length of a test.
func NewBrowser(t testing.TB) *Browser {
	t.Helper()
	driver := Tool(t, "chromedriver")
	ports, err := freePorts(1)
	Must(t, err)
	profile := t.TempDir()
	process := Start(t, profile, nil, driver, fmt.Sprint("--port=", ports[0]))
	Eventually(t, "chromedriver listens", func() bool { return bytes.Contains([]byte(process.Stdout()), []byte("started successfully")) })

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--hide-scrollbars", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	options := object{"args": args}
	// A driver looks for its browser only where systems install one.
	if beside, err := exec.LookPath(filepath.Join(filepath.Dir(driver), "chromium")); err == nil {
		options["binary"] = beside
	}
	b := &Browser{t: t, session: fmt.Sprintf("http://127.0.0.1:%d/session", ports[0])}
	session := command[struct{ SessionID string }](b, "POST", "", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": options, "goog:loggingPrefs": object{"browser": "ALL"},
	}}})
	b.session += "/" + session.SessionID
	t.Cleanup(func() { command[any](b, "DELETE", "", object{}) })
	return b
}

func command[T any](b *Browser, method, path string, body object) T {
	b.t.Helper()
	data, err := json.Marshal(body)
	Must(b.t, err)
	req, err := http.NewRequest(method, b.session+path, bytes.NewReader(data))
	Must(b.t, err)
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	Must(b.t, err)
	defer func() { _ = resp.Body.Close() }()
	var answer struct{ Value T }
	data, _ = io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK || json.Unmarshal(data, &answer) != nil {
		b.t.Fatalf("WebDriver %s: %.500s", path, data)
	}
	return answer.Value
}

// Open loads a page.
func (b *Browser) Open(url string) { command[any](b, "POST", "/url", object{"url": url}) }

// Eval returns a JavaScript expression as a string.
func (b *Browser) Eval(expression string) string {
	return command[string](b, "POST", "/execute/sync", object{"script": "return String(" + expression + ")", "args": []string{}})
}

// Await waits until a JavaScript expression is a value.
func (b *Browser) Await(expression, value string) {
	b.t.Helper()
	var got string
	if !Poll(func() bool { got = b.Eval(expression); return got == value }) {
		b.t.Fatalf("%s is %q, want %q", expression, got, value)
	}
}

// AwaitText waits until the first match of a CSS selector shows some texts. Each run of white space counts as one space.
func (b *Browser) AwaitText(selector string, texts ...string) {
	b.t.Helper()
	var got string
	if !Poll(func() bool {
		got = strings.Join(strings.Fields(b.Eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))), " ")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got, text) })
	}) {
		b.t.Fatalf("%s shows %q, want %q", selector, got, texts)
	}
}

// Look checks that the page fits a desktop and a phone, and has a light and a dark scheme.
// If prefix is set, it writes each view to PREFIX-VIEW.png.
func (b *Browser) Look(prefix string, height int) {
	b.t.Helper()
	backgrounds := map[string]bool{}
	for _, view := range []struct {
		name, scheme  string
		width, height int
	}{{"phone-light", "light", 390, 2 * height}, {"phone-dark", "dark", 390, 2 * height}, {"dark", "dark", 1200, height}, {"light", "light", 1200, height}} {
		b.Emulate(view.width, view.height, view.scheme)
		backgrounds[b.Eval(`getComputedStyle(document.body).backgroundColor`)] = true
		b.Await(`document.documentElement.scrollWidth <= innerWidth`, "true")
		if prefix != "" {
			Must(b.t, os.WriteFile(prefix+"-"+view.name+".png", b.Screenshot(), 0o644))
		}
	}
	if len(backgrounds) != 2 {
		b.t.Errorf("the backgrounds are %v", backgrounds)
	}
}

func (b *Browser) element(selector string) string {
	const key = "element-6066-11e4-a52e-4f735466cecf" // fixed by the standard
	return "/element/" + command[map[string]string](b, "POST", "/element", object{"using": "css selector", "value": selector})[key]
}

// Click clicks the first match of a CSS selector.
func (b *Browser) Click(selector string) {
	command[any](b, "POST", b.element(selector)+"/click", object{})
}

// Type presses keys in the first match of a CSS selector.
func (b *Browser) Type(selector, keys string) {
	command[any](b, "POST", b.element(selector)+"/value", object{"text": keys})
}

// Emulate sets the size of the window and the user's colour scheme.
func (b *Browser) Emulate(width, height int, scheme string) {
	for name, params := range map[string]object{
		"setDeviceMetricsOverride": {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false},
		"setEmulatedMedia":         {"features": []object{{"name": "prefers-color-scheme", "value": scheme}}},
	} {
		command[any](b, "POST", "/goog/cdp/execute", object{"cmd": "Emulation." + name, "params": params})
	}
}

// Screenshot returns the window as a PNG.
func (b *Browser) Screenshot() []byte { return command[[]byte](b, "GET", "/screenshot", object{}) }

// Complaints returns what the console has got since the last call. It leaves out
// those of Chromium's own pages, such as the first tab's about a missing network.
func (b *Browser) Complaints() []struct{ Message string } {
	all := command[[]struct{ Message string }](b, "POST", "/se/log", object{"type": "browser"})
	return slices.DeleteFunc(all, func(c struct{ Message string }) bool { return strings.HasPrefix(c.Message, "chrome://") })
}
