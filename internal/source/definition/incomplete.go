package definition

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/suggest"
)

// A fault outside a service's block may still cost the service a part, such as its only check. Consul would
// then hand it out unchecked. Such a service is left out of the snapshot, as if the fault were in its block.

// lose notes something of the document that could not be read. check is its text if it is a check, and else nil.
func (r *reader) lose(line int, check *consulwire.Node) {
	lost := Check{Origin: r.origin, Line: line}
	if check != nil {
		lost.ID, lost.ServiceID = textNear(check, "id", "checkid", "name"), textNear(check, "serviceid")
		lost.Namespace = textNear(check, "namespace")
	}
	r.lost = append(r.lost, lost)
}

// These find a value in a file that cannot be parsed, in either syntax.
var (
	serviceIDPattern = regexp.MustCompile(`(?i)\bservice_?id"?\s*[=:]\s*"([^"]+)"`)
	nodePattern      = regexp.MustCompile(`(?i)\bnode"?\s*[=:]\s*"([^"]+)"`)
	commentPattern   = regexp.MustCompile(`(?m)^[ \t]*(#|//).*`)
)

// loseUnparsed notes a check for each service that the text of a file names as a check's, on the node that was named last before it.
func (r *reader) loseUnparsed(content []byte) {
	content = commentPattern.ReplaceAll(content, nil)
	var node string
	if r.external != nil {
		node = r.external.Node
		if first := nodePattern.FindSubmatch(content); first != nil { // a body may name it after its checks
			node = string(first[1])
		}
	}
	line, read := 1, 0
	for _, at := range serviceIDPattern.FindAllSubmatchIndex(content, -1) {
		passed := content[read:at[0]]
		if nodes := nodePattern.FindAllSubmatch(passed, -1); nodes != nil && r.external != nil {
			node = string(nodes[len(nodes)-1][1])
		}
		line, read = line+bytes.Count(passed, []byte("\n")), at[0]
		lost := Check{Origin: r.origin, Line: line, Node: node, isUnparsed: true}
		lost.ServiceID = string(content[at[2]:at[3]])
		r.lost = append(r.lost, lost)
	}
}

// isMissedBy reports whether a service must wait for a lost check. While a file is damaged, its source goes on declaring the
// checks that it had. What an unparsed file holds is a guess, which keeps out only a service that would have no check at all.
func (c Check) isMissedBy(s model.Service) bool {
	return !slices.ContainsFunc(s.AllChecks(), func(has model.Check) bool { return c.isUnparsed || has.ID == c.ID })
}

// textNear returns the value of the first of some keys that an object has, even if that is misspelt.
func textNear(n *consulwire.Node, keys ...string) string {
	for _, key := range keys {
		for _, m := range n.Members {
			if name := consulwire.Fold(m.Name); name == key || len(key) > 4 && suggest.Closest(name, []string{key}) != "" {
				return m.Value.Text
			}
		}
	}
	return ""
}

// readDocument calls read, and tells each check that it finds which services stand beside it.
func (r *reader) readDocument(read func()) {
	entries, checks, lost, unread := len(r.Entries), len(r.Checks), len(r.lost), r.unreadServices
	read()
	var beside []model.ScopedID
	for _, entry := range r.Entries[entries:] {
		beside = append(beside, entry.Service.ScopedID().On(NodeOf(entry)))
	}
	for _, found := range [][]Check{r.Checks[checks:], r.lost[lost:]} {
		for i := range found {
			if found[i].ServiceID == "" || r.unreadServices == unread { // or else it may be for the service that was not read
				found[i].beside = beside
			}
		}
	}
}

// leaveOutIncomplete takes out the service of each lost check. One that names no service may be for any
// of its document. One that names an unknown service may be for the only one there, or for one with a similar ID.
func leaveOutIncomplete(snapshot *model.Snapshot, lost []Check) {
	if len(lost) == 0 {
		return
	}
	byID := map[model.ScopedID][]model.Entry{} // in any namespace, and by the ID of a sidecar too
	for _, entry := range snapshot.Entries {
		for s := &entry.Service; s != nil; s = s.Sidecar() {
			id := model.ScopedID{ID: s.ID}.On(NodeOf(entry))
			byID[id] = append(byID[id], entry)
		}
	}
	incomplete := map[model.ScopedID]Check{}
	for _, c := range slices.Backward(lost) {
		named := byID[model.ScopedID{ID: c.ServiceID}.On(c.Node)]
		for _, entry := range named {
			if c.isMissedBy(entry.Service) {
				incomplete[entry.Service.ScopedID().On(c.Node)] = c
			}
		}
		for _, id := range c.beside {
			if len(named) == 0 && (c.ServiceID == "" || len(c.beside) == 1 || suggest.Closest(c.ServiceID, []string{id.ID}) != "") {
				incomplete[id] = c
			}
		}
	}
	snapshot.Entries = slices.DeleteFunc(snapshot.Entries, func(entry model.Entry) bool {
		c, isIncomplete := incomplete[entry.Service.ScopedID().On(NodeOf(entry))]
		if isIncomplete {
			snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: entry.Origin, Line: entry.Line,
				Message: fmt.Sprintf("service %q is not registered or updated, since it may lack what is at %s:%d", entry.Service.ID, c.Origin, c.Line)})
		}
		return isIncomplete
	})
}
