package admin

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/status"
)

// maxRows keeps the page light. The filter reaches the rest.
const maxRows = 300

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"age": status.Age, "ago": status.Ago, "compare": compare, "searchText": searchText,
	}).Parse(pageText))
)

type pageData struct {
	status.Status
	Rows []status.Service
	// More is how many services match beyond Rows.
	More         int
	Query, Nonce string
	Style        template.CSS
	Script       template.JS
}

func (s *Server) page(w http.ResponseWriter, r *http.Request) {
	data := pageData{
		Status: s.opts.Status(), Query: r.URL.Query().Get("q"), Nonce: rand.Text(),
		Style: template.CSS(pageStyle), Script: template.JS(pageScript),
	}
	words := strings.Fields(strings.ToLower(data.Query))
	for _, service := range data.Services {
		text := searchText(service)
		switch {
		case slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }):
		case len(data.Rows) < maxRows:
			data.Rows = append(data.Rows, service.WithDetail())
		default:
			data.More++
		}
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(
		"default-src 'none'; style-src 'nonce-%[1]s'; script-src 'nonce-%[1]s'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'", data.Nonce))
	if err := pageTemplate.Execute(w, data); err != nil {
		s.opts.Log.Debug("the status page was cut short", "error", err)
	}
}

// searchText is what the filter looks at, here and in the browser.
func searchText(s status.Service) string {
	return strings.ToLower(strings.Join([]string{s.Label(), s.Name, s.Source, s.Origin, string(s.State), string(s.Health), s.Note()}, " "))
}
