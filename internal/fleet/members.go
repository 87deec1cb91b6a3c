package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/marks"
)

// Counts are a member's services, and those of them that are refused or in trouble.
type Counts struct {
	Services int `json:"services"`
	Denied   int `json:"denied"`
	Failing  int `json:"failing"`
	Outdated int `json:"outdated"`
}

// Add counts one service.
func (c *Counts) Add(refusal Refusal) {
	c.Services++
	switch {
	case refusal.State.IsRefused():
		c.Denied++
	case refusal.State.IsFailing():
		c.Failing++
	}
	if refusal.Outdated {
		c.Outdated++
	}
}

// Listed is a member as the catalog has it.
type Listed struct {
	Node    string `json:"node"`
	Owner   string `json:"owner"`
	Version string `json:"version"`
	// Release is a digest, and empty for none.
	Release string `json:"release"`
	Counts
	Problems []string `json:"problems"`
	// Down is set if its process or its node does not answer.
	Down bool `json:"down,omitempty"`
	// IsTooOld is set if its version publishes no [Refusals], and MayNotPublish if its token has no right to.
	IsTooOld      bool `json:"-"`
	MayNotPublish bool `json:"-"`
	// refuses is the fingerprint of a pointer that it has refused.
	refuses string
	// seenSerial is the highest that it has followed. It is zero while it follows the pointer, so that no stage costs it a write.
	seenSerial uint64
	// library is from [encodeLibrary].
	library string
}

// PublishesRefusals is false if a list that the member has left in KV is out of date.
func (m Listed) PublishesRefusals() bool { return !m.IsTooOld && !m.MayNotPublish }

// Name is by what stages, reports and claims know a member.
func (m Listed) Name() string { return Name(m.Node, m.Owner) }

// Name is [Listed.Name].
func Name(node, owner string) string { return NodeKey(node).Node + "/" + owner }

// NodeKey is by what nodes are compared.
func NodeKey(node string) model.Key { return model.NewKey(node, "", "") }

// String leaves out the usual owner.
func (m Listed) String() string {
	if m.Owner == "default" {
		return m.Node
	}
	return m.Node + "/" + m.Owner
}

// maxProblems fit a registration's meta, each within Consul's limit on a value.
const maxProblems, maxMetaValue = 4, 512

// meta is the stored form.
func (m Listed) meta(prefix string) map[string]string {
	meta := marks.Marks{Owner: m.Owner, Source: marks.MemberSource}.Meta()
	maps.Copy(meta, map[string]string{
		"format": strconv.Itoa(format), "prefix": prefix, "version": m.Version, "release": m.Release, "refuses": m.refuses,
		"services": strconv.Itoa(m.Services), "denied": strconv.Itoa(m.Denied), "failing": strconv.Itoa(m.Failing),
		"node": m.Node, "library": m.library,
		"outdated": strconv.Itoa(m.Outdated), "refusals": "published",
	})
	if m.MayNotPublish {
		meta["refusals"] = "forbidden"
	}
	if m.seenSerial > 0 {
		meta["seen-serial"] = strconv.FormatUint(m.seenSerial, 10)
	}
	for i, problem := range m.Problems[:min(len(m.Problems), maxProblems)] {
		meta["problem-"+strconv.Itoa(i+1)] = cut(problem, maxMetaValue)
	}
	return meta
}

func listedOf(node string, meta map[string]string) Listed {
	m := Listed{Node: node, Owner: meta[marks.OwnerKey], Version: meta["version"], Release: meta["release"], refuses: meta["refuses"], Problems: []string{}}
	m.IsTooOld, m.MayNotPublish = meta["refusals"] == "", meta["refusals"] == "forbidden"
	counts := map[string]*int{"services": &m.Services, "denied": &m.Denied, "failing": &m.Failing, "outdated": &m.Outdated}
	for key, count := range counts {
		*count, _ = strconv.Atoi(meta[key]) // one that is no number counts nothing
	}
	m.library = meta["library"]
	if known := meta["node"]; known != "" && NodeKey(known) != NodeKey(node) {
		m.Problems = append(m.Problems, fmt.Sprintf("it still knows its node as %q; its token needs the rules for the new name", known))
	}
	m.seenSerial, _ = strconv.ParseUint(meta["seen-serial"], 10, 64) // it is mostly absent
	for i := range maxProblems {
		if problem := meta["problem-"+strconv.Itoa(i+1)]; problem != "" {
			m.Problems = append(m.Problems, problem)
		}
	}
	return m
}

// Members lists the fleet by name, as far as the token may read it. It fails if the token is why there are none.
func (f Fleet) Members(ctx context.Context) ([]Listed, error) {
	var entries []struct {
		Node    struct{ Node string }
		Service struct {
			ID   string
			Meta map[string]string
		}
		Checks []struct {
			CheckID string
			Status  model.Health
		}
	}
	if _, err := f.KV.Read(ctx, consulapi.Leader, "health/service/"+f.Service, nil, &entries); err != nil {
		return nil, err
	}
	if len(entries) == 0 { // which is also what a token without the rights is told
		may, err := f.KV.Permits(ctx, consulapi.Right{Resource: "service", Segment: f.Service, Access: "read"}, consulapi.Right{Resource: "node", Access: "read"})
		if !may {
			return nil, cmp.Or(err, fmt.Errorf("the token may not see the members; give it service:read on %q, and node:read on every node", f.Service))
		}
	}
	members := []Listed{}
	for _, e := range entries {
		if !marks.Read(e.Service.Meta, nil).IsMember(e.Service.ID) || e.Service.Meta["prefix"] != f.Prefix {
			continue
		}
		m := listedOf(e.Node.Node, e.Service.Meta)
		for _, c := range e.Checks {
			m.Down = m.Down || c.Status == model.Critical && (c.CheckID == "serfHealth" || c.CheckID == e.Service.ID)
		}
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b Listed) int { return cmp.Compare(a.Name(), b.Name()) })
	return members, nil
}
