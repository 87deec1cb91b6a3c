package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/daemon/overview"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/text"
)

type fleetPage struct {
	frame
	overview.Overview
	Progress *progress
	Releases []releaseCount
	// Troubled counts the members with problems, or with services that are denied or failing.
	Troubled                        int
	MemberTable, Nodes, ClaimsTable *table
	// These are nil unless this process is the coordinator.
	Findings, StaleTable *table
}

func (s *Server) fleetPage(w http.ResponseWriter, r *http.Request) {
	if s.opts.Overview == nil {
		http.Error(w, "this registrar has no fleet block", http.StatusNotFound)
		return
	}
	page := fleetPage{frame: s.newFrame(r)}
	coordinator := page.Fleet.Coordinator
	isLeading := coordinator != nil && coordinator.Leading
	page.IsFleet, page.Overview = true, s.opts.Overview.Get(isLeading)

	seen := page.Members.Value.Status
	page.Progress, page.Releases = progressOf(seen), releasesOf(seen)
	page.MemberTable, page.Troubled = memberTable(page.Query, seen.Members)
	page.Nodes = newTable(page.Query, "Node")
	for _, node := range seen.Ungoverned {
		page.Nodes.add("", nil, node)
	}
	page.ClaimsTable = claimsTable(page.Query, page.Claims.Value)
	if isLeading {
		page.Findings, page.StaleTable = findingsTable(page.Query, coordinator), staleTable(page.Query, page.Stale.Value.Report)
	}
	s.render(w, r, fleetTemplate, page.Nonce, page)
}

// memberTable has problems first.
func memberTable(query string, members []fleet.Listed) (t *table, troubled int) {
	t = newTable(query, "Member", "Release", "Version", "Services", "Problems")
	for _, tone := range []string{"critical", "warning", ""} {
		for _, m := range members {
			if toneOf(m) != tone {
				continue
			}
			services := fmt.Sprint(m.Services)
			if m.Denied+m.Failing > 0 {
				services += fmt.Sprintf(": %d denied, %d failing", m.Denied, m.Failing)
			}
			t.add(tone, nil, m.String(), fleet.Short(m.Release), m.Version, services, strings.Join(m.Problems, "\n"))
			if tone != "" {
				troubled++
			}
		}
	}
	return t, troubled
}

func toneOf(m fleet.Listed) string {
	switch {
	case len(m.Problems) > 0 || m.Failing > 0:
		return "critical"
	case m.Denied > 0:
		return "warning"
	}
	return ""
}

// claimsTable has a row for each holder, and first the keys that are damaged or have several.
func claimsTable(query string, listing claims.Listing) *table {
	t := newTable(query, "Key", "Hook", "Holder", "Instances")
	for _, damage := range listing.Errors {
		t.add("critical", nil, "", "", "", damage)
	}
	for _, tone := range []string{"warning", ""} {
		for _, c := range listing.Claims {
			if c.Collides == (tone != "") {
				t.add(tone, c.Names(), c.Key.Key, c.Hook, strings.TrimSpace(c.Holder+"\n"+c.Remark()), fleet.Few(c.Names()))
			}
		}
	}
	return t
}

func findingsTable(query string, c *status.Coordinator) *table {
	t := newTable(query, "Hook", "Service", "Finding", "Instances")
	findings := slices.Clone(c.Findings)
	slices.SortStableFunc(findings, func(a, b audit.Finding) int {
		return cmp.Or(cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Service, b.Service))
	})
	tones := map[audit.Kind]string{audit.Denied: "critical", audit.Error: "critical", audit.Warning: "warning", audit.Possible: "warning"}
	for _, f := range findings {
		instances := text.OfEach(f.Instances)
		t.add(tones[f.Kind], instances, cmp.Or(f.Hook, "registrar"), f.Service, string(f.Kind)+": "+f.Message, fleet.Few(instances))
	}
	return t
}

// staleTable has what is unknown last.
func staleTable(query string, report stale.Report) *table {
	t := newTable(query, "Node", "Instances", "Cause", "To remove it")
	add := func(tone, label string, findings []stale.Finding) {
		for _, f := range findings {
			var ids []string
			for _, instance := range f.Instances {
				ids = append(ids, instance.ID)
			}
			if f.RunOn != "" {
				f.Command = "on " + f.RunOn + ": " + f.Command
			}
			if f.Command != "" && f.Advice != "" {
				f.Advice = "note: " + f.Advice
			}
			t.add(tone, ids, f.Node, fleet.Few(ids), label+string(f.Cause)+": "+f.Reason, strings.TrimSpace(f.Command+"\n"+f.Advice))
		}
	}
	add("critical", "", report.Stale)
	add("", "not known to be dead, ", report.Unknown)
	return t
}
