package admin

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/status"
)

// maxRows keeps the page light. The filter reaches the rest.
const maxRows = 300

// maxOpened is the most rows that a link to a name opens.
const maxOpened = 10

type nodePage struct {
	frame
	// ID is the service that a link has asked for.
	ID   string
	Rows []serviceRow
	// More is how many services match beyond Rows.
	More int
	// Skips explain why a source does not declare what was looked for.
	Skips []model.Skipped
}

// serviceRow has its service's detail only if it is open.
type serviceRow struct {
	status.Service
	// Key tells the row from the others, in each update of the page.
	Key    string
	IsOpen bool
}

func (s *Server) nodePage(w http.ResponseWriter, r *http.Request) {
	page := nodePage{frame: s.newFrame(r), ID: r.URL.Query().Get("id")}
	matches := page.Search(page.Query)
	if page.ID != "" {
		matches = slices.DeleteFunc(slices.Clone(matches), func(s status.Service) bool { return !s.IsCalled(page.ID) })
	}
	page.Skips = slices.Concat(page.Skipped(page.ID), page.Skipped(page.Query))
	page.More = max(len(matches)-maxRows, 0)
	opensAll := len(matches) == 1 || page.ID != "" && len(matches) <= maxOpened
	page.Rows = rowsOf(matches[:len(matches)-page.More], page.Services, r.URL.Query()["open"], opensAll)
	s.render(w, r, nodeTemplate, page.Nonce, page)
}

func keyOf(s status.Service) string { return s.Source + " " + s.Label() }

// rowsOf puts first the open rows that are no longer among those shown, so that none is taken from its reader.
func rowsOf(shown, all []status.Service, openKeys []string, opensAll bool) (rows []serviceRow) {
	isOpen, isMissing := map[string]bool{}, map[string]bool{}
	for _, key := range openKeys[:min(len(openKeys), maxRows)] {
		isOpen[key], isMissing[key] = true, true
	}
	for _, service := range shown {
		delete(isMissing, keyOf(service))
	}
	var kept []status.Service
	for i := 0; i < len(all) && len(kept) < len(isMissing); i++ {
		if isMissing[keyOf(all[i])] {
			kept = append(kept, all[i])
		}
	}
	seen := map[string]int{}
	for _, service := range slices.Concat(kept, shown) {
		row := serviceRow{Service: service, Key: keyOf(service)}
		seen[row.Key]++
		if n := seen[row.Key]; n > 1 { // a source may declare one ID twice
			row.Key += " " + strconv.Itoa(n)
		}
		if row.IsOpen = opensAll || isOpen[row.Key]; row.IsOpen {
			row.Service = service.WithDetail()
		}
		rows = append(rows, row)
	}
	return rows
}
