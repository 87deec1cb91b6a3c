package status

import (
	"time"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// Fleet is a process's part in a fleet.
type Fleet struct {
	Prefix string `json:"prefix"`
	// Release is the digest of the one in force here, and empty for none. Serial is that of the last pointer that was accepted.
	Release  string   `json:"release"`
	Serial   uint64   `json:"serial"`
	Rollout  *Rollout `json:"rollout,omitempty"`
	Problems []string `json:"problems"`
	// Coordinator is nil on a member that does not stand for election.
	Coordinator *Coordinator `json:"coordinator,omitempty"`

	// OfProcess are those of the problems that are about claims and the coordinator.
	OfProcess []string `json:"-"`
}

// Rollout is one that is under way.
type Rollout struct {
	Release string `json:"release"`
	Percent int    `json:"percent"`
}

// Coordinator says who leads. The rest is the last audit, which only the leader has.
type Coordinator struct {
	Leader    string          `json:"leader"`
	Leading   bool            `json:"leading"`
	Audited   time.Time       `json:"audited,omitzero"`
	Instances int             `json:"instances"`
	Findings  []audit.Finding `json:"findings,omitempty"`
	Members   []fleet.Listed  `json:"-"`
	// Judged is the whole audit, or nil. It is the same pointer until the catalog is judged again.
	Judged *audit.Judged `json:"-"`
}

// Totals counts the services, and those of them that are refused or in trouble.
func (s Status) Totals() (counts fleet.Counts) {
	counts.Services = len(s.Services)
	for _, service := range s.Services {
		switch {
		case service.State.IsRefused():
			counts.Denied++
		case service.State.IsFailing():
			counts.Failing++
		}
		if service.Outdated {
			counts.Outdated++
		}
	}
	return counts
}

// ForFleet is what a member tells its fleet, besides the problems that it knows of itself. It needs s.Fleet.
func (s Status) ForFleet() (_ fleet.Counts, problems []string) {
	problems, s.Fleet = s.Fleet.OfProcess, nil
	return s.Totals(), append(s.Problems(), problems...)
}
