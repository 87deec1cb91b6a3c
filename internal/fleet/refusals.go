package fleet

import (
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// Refusals is what one registrar knows and the catalog cannot show: the submissions that are not in force as they were given.
// It holds no secrets.
type Refusals struct {
	Node  string `json:"node"`
	Owner string `json:"owner"`
	// Changed is when the list last changed.
	Changed  time.Time `json:"changed"`
	Services []Refusal `json:"services"`
	// Omitted counts the services that did not fit: all of them as Services, and by their states.
	Omitted Counts `json:"omitted,omitzero"`
	// IsStored is set if it was read from KV, and not told by the registrar itself.
	IsStored bool `json:"-"`
	// Unreadable is why the stored value could not be used. Nothing is then known but the member.
	Unreadable string `json:"-"`
}

// Member is the [Listed.Name] of the registrar.
func (r Refusals) Member() string { return Name(r.Node, r.Owner) }

// Refusal is one submission that is refused, fails, waits or is outdated.
type Refusal struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace,omitempty"`
	// Node is set only for a service without an agent.
	Node string `json:"node,omitempty"`
	// Name is as submitted. AdmittedName is set if hooks give it another.
	Name         string      `json:"name"`
	AdmittedName string      `json:"admitted_name,omitempty"`
	Team         string      `json:"team,omitempty"`
	Source       string      `json:"source"`
	Origin       string      `json:"origin,omitempty"`
	State        model.State `json:"state"`
	Outdated     bool        `json:"outdated,omitempty"`
	Since        time.Time   `json:"since"`
	// Reason names the hook, and has its message with the remedy.
	Reason string `json:"reason"`
}
