package admin

import (
	"cmp"
	"slices"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// This file has the rows of the fleet's page that are about members, nodes and claims.

type memberRow struct {
	Name     string   `json:"name"`
	Node     string   `json:"node"`
	Release  string   `json:"release"`
	Version  string   `json:"version"`
	IsDown   bool     `json:"down,omitempty"`
	Problems []string `json:"problems"`
	// Registered is on its node, and nil without the catalog. The other counts are of what it has listed.
	Registered *int `json:"registered,omitempty"`
	Refused    int  `json:"refused"`
	Failing    int  `json:"failing"`
	Outdated   int  `json:"outdated"`
}

// members has first those that are down, then those with problems, and then those with the most refusals.
func (r reporter) members() []fleet.Listed {
	members := those(r.Fleet.Members, func(m fleet.Listed) bool {
		return r.PicksNode(m.Node) && (r.Release == "" || r.Release == fleet.Short(m.Release)) &&
			(r.Phase == "" || r.Phase == phaseOf(r.Fleet.Pointer, m)) &&
			r.Words.AreIn(append(redacted(m.Problems), m.String(), m.Release, m.Version)...)
	})
	rank := func(m fleet.Listed) int { return slices.Index([]bool{m.Down, len(m.Problems) > 0, true}, true) }
	slices.SortStableFunc(members, func(a, b fleet.Listed) int {
		ofA, ofB := r.OfMember(a.String()), r.OfMember(b.String())
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(ofB.Failing, ofA.Failing), cmp.Compare(ofB.Refused, ofA.Refused))
	})
	return members
}

func (r reporter) memberRow(m fleet.Listed) memberRow {
	listed := r.OfMember(m.String())
	return memberRow{
		Name: m.String(), Node: m.Node, Release: m.Release, Version: m.Version, IsDown: m.Down, Problems: redacted(m.Problems),
		Registered: r.nodeRow(m.Node).Registered, Refused: listed.Refused, Failing: listed.Failing, Outdated: listed.Outdated,
	}
}

func redacted(texts []string) []string {
	shown := make([]string, len(texts))
	for i, text := range texts {
		shown[i] = redact.Text(text)
	}
	return shown
}

// nodeRow is a node that runs no member.
type nodeRow struct {
	Name string `json:"name"`
	// Registered is nil without the catalog.
	Registered *int `json:"registered,omitempty"`
}

// nodes has first those with the most instances.
func (r reporter) nodes() []string {
	nodes := those(r.Fleet.Ungoverned, func(node string) bool { return r.Words.AreIn(node) })
	slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Compare(r.OfNode(b).Registered, r.OfNode(a).Registered) })
	return nodes
}

func (r reporter) nodeRow(name string) nodeRow {
	if r.Audit.Time.IsZero() {
		return nodeRow{Name: name}
	}
	return nodeRow{name, new(r.OfNode(name).Registered)}
}

type claimRow struct {
	Key       string   `json:"key"`
	Hook      string   `json:"hook"`
	Holder    string   `json:"holder"`
	Collides  bool     `json:"collides,omitempty"`
	Remark    string   `json:"remark,omitempty"`
	Instances []string `json:"instances"`
}

// claims has first the keys with several holders.
func (r reporter) claims() []*claims.Listed {
	var colliding, others []*claims.Listed
	for i := range r.Claims.Value.Claims {
		switch c := &r.Claims.Value.Claims[i]; {
		case len(r.Words) > 0 && !r.hasClaim(c):
		case c.Collides:
			colliding = append(colliding, c)
		default:
			others = append(others, c)
		}
	}
	return append(colliding, others...)
}

func (r reporter) hasClaim(c *claims.Listed) bool {
	texts := []string{redact.Text(c.Key.Key), c.Hook, redact.Text(c.Holder)}
	for _, instance := range c.Instances {
		texts = append(texts, instance.ID, instance.Node)
	}
	return r.Words.AreIn(texts...)
}

func claimRowOf(c *claims.Listed) claimRow {
	return claimRow{redact.Text(c.Key.Key), c.Hook, redact.Text(c.Holder), c.Collides, c.Remark(), append([]string{}, c.Names()...)}
}
