package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// Status is the state of a fleet. Its JSON is a contract.
type Status struct {
	Prefix string `json:"prefix"`
	// Pointer is nil without one that is valid.
	Pointer *Pointer `json:"pointer"`
	// Progress says what has become of it.
	Progress Progress `json:"progress"`
	Members  []Listed `json:"members"`
	// Ungoverned are the nodes that run no member.
	Ungoverned []string `json:"ungoverned"`
	// Coordinator is empty while there is none.
	Coordinator string   `json:"coordinator"`
	Problems    []string `json:"problems"`
	Warnings    []string `json:"warnings"`
	// IsPartial is set if the token may not read every node, so that members may be missing.
	IsPartial bool `json:"partial,omitempty"`
}

// Status reads the fleet. A member that is down, or runs another release than it should, has that among its problems.
func (f Fleet) Status(ctx context.Context, trust Trust) (Status, error) {
	c, err := f.Current(ctx, trust)
	if err != nil {
		return Status{}, err
	}
	s := Status{Prefix: f.Prefix, Members: c.Members, Ungoverned: []string{}, Problems: []string{}, Warnings: []string{}}
	if c.Doubt != nil {
		s.Problems = append(s.Problems, c.Doubt.Error())
	} else if c.Pointer.Serial > 0 {
		s.Pointer = &c.Pointer
	}
	if s.Progress, err = f.progressOf(ctx, c); err != nil {
		return Status{}, err
	}
	if barred := membersThat(s.Members, func(m Listed) bool { return m.MayNotPublish }); len(barred) > 0 {
		s.Warnings = append(s.Warnings, fmt.Sprintf("the token on %s may not publish refusals; add %s, with its node's name in lower case",
			Few(barred), f.refusalsRules("NODE")))
	}
	governed := map[model.Key]bool{}
	for i, m := range s.Members {
		governed[NodeKey(m.Node)] = true
		if want := c.Pointer.For(m.Name()).Digest; m.Down {
			s.Members[i].Problems = slices.Insert(m.Problems, 0, "it is not running, or its node is down")
		} else if want != "" && want != m.Release && len(m.Problems) == 0 {
			s.Members[i].Problems = []string{fmt.Sprintf("it should run release %s", Short(want))}
		}
	}
	nodes, err := f.KV.NodeNames(ctx, consulapi.Leader)
	if err != nil {
		return s, err
	}
	for _, node := range nodes {
		if !governed[NodeKey(node)] {
			s.Ungoverned = append(s.Ungoverned, node)
		}
	}
	// Consul leaves out in silence what a token may not read. Only a rule for every node covers the empty name.
	// An agent that does not tell counts as a no.
	seesAll, _ := f.KV.Permits(ctx,
		consulapi.Right{Resource: "node", Access: "read"}, consulapi.Right{Resource: "service", Segment: f.Service, Access: "read"})
	s.IsPartial = !seesAll
	lock, err := f.KV.Get(ctx, f.Key(CoordinatorKey))
	_ = json.Unmarshal(lock.Value, &s.Coordinator) // without a lock there is none
	return s, err
}

// IsOpenTo reports whether a client may write any of the keys that decide what members do.
func (f Fleet) IsOpenTo(ctx context.Context, client consulapi.Client) (bool, error) {
	for _, name := range []string{pointerKey, releases, reports, ClaimsPrefix} {
		if may, err := client.Permits(ctx, consulapi.Right{Resource: "key", Segment: f.Key(name), Access: "write"}); may || err != nil {
			return may, err
		}
	}
	return false, nil
}
