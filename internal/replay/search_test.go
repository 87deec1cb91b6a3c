package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func minute(n int) time.Time { return time.Date(2026, 3, 1, 14, n, 0, 0, time.UTC) }

// line is a decision at a minute, which is also its port.
func line(id, name string, at int) string {
	s := model.Service{ID: id, Name: name, Port: at}.WithDefaults()
	req := &model.Request{Service: s, Source: model.RequestSource{Kind: "file"}}
	return string(jsontree.Raw(NewRecord(minute(at), "files", model.Decision{ID: id, Verdict: model.Allow, Service: s, Request: req})))
}

func TestSearch(t *testing.T) {
	first, second, other := line("web-1", "web", 1), line("web-1", "web", 3), line("db", "db", 4)
	whole := first + "\n" + second + "\n" + other + "\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole)
	testenv.Must(t, err)
	withoutRequest, _, _ := strings.Cut(second, `,"request"`)
	for name, c := range map[string]struct {
		log, word string
		until     time.Time
		port      int
		failure   string
	}{
		"the last":             {log: whole, port: 3},
		"at a time":            {log: whole, until: minute(2), port: 1},
		"too early":            {log: whole, until: minute(0), failure: "the first is at 2026-03-01T14:01:00Z"},
		"by name":              {log: whole, word: "WEB", port: 3},
		"an ID before a name":  {log: line("web", "x", 2) + "\n" + whole, word: "web", port: 2},
		"its case first":       {log: line("Web-1", "x", 2) + "\n" + whole, word: "Web-1", port: 2},
		"an odd ID":            {log: whole + line(`a"<é\`, "x", 5), word: `a"<é\`, port: 5},
		"files out of order":   {log: second + "\n" + first, port: 3},
		"CRLF and a BOM":       {log: "\uFEFF" + strings.ReplaceAll(whole, "\n", "\r\n"), until: minute(1), port: 1},
		"UTF-16":               {log: utf16, port: 3},
		"other output":         {log: "[INFO] web-1 {\n" + `{"id":"web-1"}` + "\nMar 01 host registrar[7]: " + second + " \x1b[0m\n", port: 3},
		"sorted keys":          {log: string(jsontree.Raw(jsontree.Of(json.RawMessage(second)))), port: 3},
		"another's damage":     {log: second + "\n" + other[:150] + "\n\x00\xff\n" + other[:20], port: 3},
		"earlier damage":       {log: first[:150] + "\n" + second, port: 3},
		"joined to a cut line": {log: other[:150] + second, port: 3},
		"cut off":              {log: first + "\n" + second[:200], failure: `log:2: the decision on "web-1" is cut off after 200 bytes, and lacks its request`},
		"cut off, by name":     {log: first + "\n" + second[:len(second)-9], word: "web", failure: "the end of its request; --at 2026-03-01T14:02:59.999999999Z takes"},
		"cut off before an ID": {log: second[:60], failure: "line 1 is cut off before its ID"},
		"damaged":              {log: strings.Replace(second, `"port":3`, `"port":x`, 1), failure: "is damaged"},
		"a newer release":      {log: strings.Replace(second, `"format":1`, `"format":2`, 1), failure: "from a newer release"},
		"an empty request":     {log: withoutRequest + `,"request":{}}`, failure: "lacks its source"},
		"absent":               {log: other, failure: `no decision on a service with the ID or the name "web-1"`},
		"no log":               {log: "web-1\n", failure: "has no line of a decision log"},
	} {
		if c.word == "" {
			c.word = "web-1"
		}
		found, err := Search(t.Context(), "log", strings.NewReader(c.log), c.word, c.until)
		if c.failure != "" && (err == nil || !strings.Contains(err.Error(), c.failure)) {
			t.Errorf("%s: the error is %v", name, err)
		} else if c.failure == "" && (err != nil || found.Record.Request.Service.Port != c.port) {
			t.Errorf("%s: found %+v, %v", name, found.Record, err)
		}
	}
}

func TestALineOfAnOlderReleaseSaysWhatItLacks(t *testing.T) {
	for _, release := range []string{"0f64128", "164de47"} {
		log := testenv.ReadFile(t, "testdata/"+release+".jsonl")
		_, err := Search(t.Context(), "log", bytes.NewReader(log), "web", time.Time{})
		testenv.WantText(t, fmt.Sprint(err), `log:1: the decision on "web" is from an older release, and lacks the submission`, "deny: shop: port 80 is reserved")
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestALineBeyondTheLimitIsPassedOver(t *testing.T) {
	log := io.MultiReader(io.LimitReader(endless{}, maxLine+1<<20), strings.NewReader("\n"+line("web", "web", 1)))
	if found, err := Search(t.Context(), "log", log, "web", time.Time{}); err != nil || found.Line != 2 {
		t.Errorf("line %d, %v", found.Line, err)
	}
}
