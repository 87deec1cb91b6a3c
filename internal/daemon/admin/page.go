package admin

import (
	"crypto/rand"
	"embed"
	"fmt"
	"html/template"
	"net/http"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/text"
)

var (
	//go:embed *.html
	templates embed.FS
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string

	nodeTemplate, fleetTemplate = parsePage("node.html"), parsePage("fleet.html")
)

// parsePage joins the frame and a file that defines its "content".
func parsePage(name string) *template.Template {
	return template.Must(template.New("page.html").Funcs(template.FuncMap{
		"age": status.Age, "ago": status.Ago, "short": fleet.Short, "compare": compare, "fold": status.Fold, "texts": text.OfEach[model.Problem],
		"link": link, "number": number, "few": few,
	}).ParseFS(templates, "page.html", name))
}

// frame is what every page has.
type frame struct {
	status.Status
	Query, Nonce string
	IsFleet      bool
	Summary      summary
	Style        template.CSS
	Script       template.JS
}

func (s *Server) newFrame(r *http.Request) frame {
	now := s.opts.Status()
	return frame{
		Status: now, Summary: summaryOfNode(now), Query: r.URL.Query().Get("q"),
		Nonce: rand.Text(), Style: template.CSS(pageStyle), Script: template.JS(pageScript),
	}
}

// Subject is what the page is about, for its tab's title.
func (f frame) Subject() string {
	if f.IsFleet {
		return "registrar: fleet " + f.Fleet.Prefix
	}
	return "registrar: " + f.Owner
}

// isUpdate reports whether a page's script is asking.
func isUpdate(r *http.Request) bool { return r.URL.Query().Has("live") }

// render writes a whole page, or for its script the part that changes.
func (s *Server) render(w http.ResponseWriter, r *http.Request, page *template.Template, nonce string, data any) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", fmt.Sprintf("default-src 'none'; style-src 'nonce-%[1]s'; script-src 'nonce-%[1]s'; "+
		"connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'", nonce))
	name := page.Name()
	if isUpdate(r) {
		name = "live"
	}
	if err := page.ExecuteTemplate(w, name, data); err != nil {
		s.opts.Log.Debug("the page was cut short", "error", err)
	}
}
