package admin

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/internal/status"
)

// maxRows keeps the page light. Links and the search reach the rest.
const maxRows = 300

// maxOpened is the most rows that a link to a name opens.
const maxOpened = 10

type nodePage struct {
	frame
	// ID is the service that a link has asked for.
	ID   string
	Rows []serviceRow
	// Matches counts the services that were asked for. Rows has those from First to Last, counted from 1.
	Matches, First, Last int
	// Previous and Next are the addresses of the other rows, or empty.
	Previous, Next string
	// Causes explain why a source does not declare what was looked for.
	Causes []string
}

// serviceRow has its service's detail only if it is open.
type serviceRow struct {
	status.Service
	// Key tells the row from the others, in each update of the page.
	Key    string
	IsOpen bool
	// Registration is set if it is open.
	Registration string
}

func (s *Server) nodePage(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	page := nodePage{frame: s.newFrame(r), ID: query.Get("id")}
	matches := page.Search(page.Query)
	if page.ID != "" {
		matches = status.Status{Services: matches}.Called(page.ID)
	}
	page.Causes = page.Status.Causes(cmp.Or(page.Query, page.ID))

	from, _ := strconv.Atoi(query.Get("from"))
	from = max(0, min(from, (len(matches)-1)/maxRows*maxRows))
	page.Matches, page.First, page.Last = len(matches), from+1, min(from+maxRows, len(matches))
	if from > 0 {
		page.Previous = page.addressFrom(max(0, from-maxRows))
	}
	if page.Last < len(matches) {
		page.Next = page.addressFrom(page.Last)
	}

	isExact := func(service status.Service) bool {
		return service.HasLabel(cmp.Or(page.ID, strings.TrimSpace(page.Query)))
	}
	opensAll := len(matches) == 1 || page.ID != "" && len(matches) <= maxOpened && !slices.ContainsFunc(matches, isExact)
	opens := func(service status.Service) bool { return opensAll || isExact(service) }
	page.Rows = rowsOf(matches[from:page.Last], page.Services, query["open"], opens)
	for i, row := range page.Rows {
		if row.IsOpen {
			page.Rows[i].Registration = page.Registration(row.Service)
		}
	}
	s.render(w, r, nodeTemplate, page.Nonce, page)
}

// addressFrom leads to the same list without its first rows.
func (p nodePage) addressFrom(skipped int) string {
	query := url.Values{"from": {strconv.Itoa(skipped)}}
	if p.Query != "" {
		query.Set("q", p.Query)
	}
	if p.ID != "" {
		query.Set("id", p.ID)
	}
	return "?" + query.Encode()
}

func keyOf(s status.Service) string { return s.Source + " " + s.Label() }

// rowsOf puts first the open rows that are no longer among those shown, so that none is taken from its reader.
func rowsOf(shown, all []status.Service, openKeys []string, opens func(status.Service) bool) (rows []serviceRow) {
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
		if row.IsOpen = opens(service) || isOpen[row.Key]; row.IsOpen {
			row.Service = service.WithDetail()
		}
		rows = append(rows, row)
	}
	return rows
}
