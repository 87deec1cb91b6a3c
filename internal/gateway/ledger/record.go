// Package ledger is what the gateway remembers of its clients' services: records, the
// events that turn one record into the next, and the store that keeps them.
package ledger

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// Caller is a client. It is zero if nothing is known of it.
type Caller struct {
	// Attributes are what hooks see as source.attributes.
	Attributes map[string]any
	// Identity is nil in a record of the first release.
	Identity *model.Caller
}

// IsKnown is false for the zero value.
func (c Caller) IsKnown() bool { return c.Attributes != nil }

// IsStrangerTo reports whether two callers are known to act for different parties: they differ in
// user, certificate, roles or policies. A new token with the same rights is the same party.
func (c Caller) IsStrangerTo(other Caller) bool {
	a, b := c.Identity, other.Identity
	if a == nil || b == nil {
		return false
	}
	return a.UID != nil && b.UID != nil && *a.UID != *b.UID ||
		a.Certificate != nil && b.Certificate != nil && a.Certificate.Name != b.Certificate.Name ||
		a.Token != nil && b.Token != nil && (differ(a.Token.Roles, b.Token.Roles) || differ(a.Token.Policies, b.Token.Policies))
}

func differ(a, b []string) bool {
	return !slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// Origin names the caller for people.
func (c Caller) Origin() string {
	address, _ := c.Attributes["address"].(string)
	return cmp.Or(address, "socket")
}

// Record is one service. It is never changed in place, and holds no token.
type Record struct {
	// State is [model.StateSynced] if the agent has the service as the hooks left it. Otherwise
	// its client was told 200, and the agent has nothing ([model.StateHeld]) or an earlier
	// version ([model.StateRetained]).
	State model.State `json:"-"`
	// AwaitsCheck is set on a held service that its client's next call may complete.
	AwaitsCheck bool      `json:"-"`
	Reason      string    `json:"reason,omitempty"`
	Since       time.Time `json:"since"`

	// Submitted has every check that the client has sent, in any call.
	Submitted model.Service      `json:"submitted"`
	Extras    []consulwire.Extra `json:"extras,omitempty"`
	Caller    Caller             `json:"-"`
	// Admitted is what the agent was last given. It is zero for a held service.
	Admitted model.Service `json:"admitted,omitzero"`
	// RetainedCaller submitted what a retained service still is.
	RetainedCaller Caller `json:"-"`
	// Dropped has the reason for each submitted check that the agent was not given.
	Dropped map[string]string `json:"dropped,omitempty"`
	// Unchecked is set once the client has removed the last check, perhaps to replace it.
	Unchecked bool `json:"unchecked,omitempty"`
	// RemovedChecks are by the ID of their instance.
	RemovedChecks map[string]RemovedCheck `json:"removed_checks,omitempty"`
	// Recovered is set while Submitted is what hooks once made of it, the submission having been lost.
	Recovered bool `json:"recovered,omitempty"`

	// Unprobed are the labels that Admitted would have without the results of probes, if those are others.
	Unprobed *Labels `json:"unprobed,omitempty"`
	// ProbedTags have followed a probe. They are kept only under tag override, where the other tags are not ours.
	ProbedTags []string `json:"probed_tags,omitempty"`
	// Updating is set from just before an update until it is known to have been made.
	Updating *Labels `json:"updating,omitempty"`
	// UpdatedWith is a digest of registrar's token, once that has written the service to the agent.
	UpdatedWith string `json:"updated_with,omitempty"`

	// Catalog is set for a service that was written to the catalog, and not to the agent. It is always synced.
	Catalog *Location `json:"catalog,omitempty"`
	// Unconfirmed is what the record will be if a catalog write of unknown result turns out to have been applied.
	Unconfirmed *Record `json:"unconfirmed,omitempty"`

	Review Review `json:"-"`
}

// Review is what the hooks in force make of a record. It is not stored.
type Review struct {
	// Decision is nil after a restart, until the record has been judged again.
	Decision *model.Decision
	// Outdated says how the hooks would now treat it differently.
	Outdated string
	// Resubmit asks the client to submit it again.
	Resubmit bool
	// NeedsUpdate is set if the gateway is to write its labels. UpdateFailure is why it last could not.
	NeedsUpdate   bool
	UpdateFailure string
	// Due is when to judge it again; zero is when the hooks change.
	Due time.Time
}

// The stored format and the gateway's own route have these names for two cases of State.
const labelSynced, labelAwaitsCheck = "admitted", "incomplete"

// Label is the state as it is stored.
func (r *Record) Label() string {
	switch {
	case r.AwaitsCheck:
		return labelAwaitsCheck
	case r.State == model.StateSynced:
		return labelSynced
	}
	return string(r.State)
}

// fields is a Record without its methods.
type fields Record

type stored struct {
	Label              string         `json:"state"`
	Attributes         map[string]any `json:"attributes,omitempty"`
	Identity           *model.Caller  `json:"caller,omitempty"`
	RetainedAttributes map[string]any `json:"retained_attributes,omitempty"`
	RetainedIdentity   *model.Caller  `json:"retained_caller,omitempty"`
	*fields
}

// MarshalJSON gives the stored format.
func (r *Record) MarshalJSON() ([]byte, error) {
	return json.Marshal(stored{r.Label(), r.Caller.Attributes, r.Caller.Identity, r.RetainedCaller.Attributes, r.RetainedCaller.Identity, (*fields)(r)})
}

// UnmarshalJSON reads the stored format.
func (r *Record) UnmarshalJSON(data []byte) error {
	s := stored{fields: (*fields)(r)}
	err := json.Unmarshal(data, &s)
	r.Caller, r.RetainedCaller = Caller{s.Attributes, s.Identity}, Caller{s.RetainedAttributes, s.RetainedIdentity}
	switch s.Label {
	case labelAwaitsCheck:
		r.State, r.AwaitsCheck = model.StateHeld, true
	case labelSynced:
		r.State = model.StateSynced
	default:
		r.State = model.State(s.Label)
	}
	return err
}

// ScopedID is by what the ledger keeps it. For a service of the agent it has the case of the ID, as the agent does.
func (r *Record) ScopedID() model.ScopedID {
	if r.Catalog != nil {
		return CatalogID(r.Catalog.Place, r.Submitted.ID)
	}
	return r.Submitted.ScopedID()
}

// Key is the instance as the catalog tells it from others, without case. A service of the agent names no node.
func (r *Record) Key() model.Key { return keyOf(r.ScopedID()) }

func keyOf(id model.ScopedID) model.Key { return model.NewKey(id.Node, id.Namespace, id.ID) }

// IsHeld is false for nil.
func (r *Record) IsHeld() bool { return r != nil && r.State == model.StateHeld }

// Status is the record as `status` shows it. A synced service that is outdated is
// pending if its client need only submit it again, and otherwise retained.
func (r *Record) Status() model.Status {
	id := PublicID(r.ScopedID())
	s := model.Status{
		ID: id.ID, Namespace: id.Namespace, Source: model.GatewaySource, State: r.State, Reason: cmp.Or(r.Reason, r.Review.Outdated), Since: r.Since,
		Entry: &model.Entry{Service: r.Submitted, Origin: r.Caller.Origin()}, Decision: r.Review.Decision, Caller: r.Caller.Identity,
	}
	s.Outdated = r.Review.Outdated != "" && r.Review.Decision.Verdict != model.Error
	switch {
	case r.Unconfirmed != nil:
		s.State, s.Reason = model.StatePending, "the result of its last write is unknown, until the catalog shows it"
	case r.Review.NeedsUpdate && r.Review.Outdated == "":
		s.State, s.Reason = model.StatePending, "waiting for a write"
	case r.State == model.StateSynced && r.Review.Resubmit:
		s.State = model.StatePending
	case r.State == model.StateSynced && r.Review.Outdated != "":
		s.State = model.StateRetained
	}
	return s
}

// Registered returns what the agent has by this record, or nil.
func (r *Record) Registered() *admit.Registered {
	if r.IsHeld() {
		return nil
	}
	sidecar := r.Admitted.Sidecar()
	return &admit.Registered{Service: r.Admitted, Checked: len(r.Admitted.Checks) > 0 || r.Unchecked, SidecarChecked: sidecar != nil && len(sidecar.Checks) > 0}
}

// RegisteredBy returns the caller behind what the agent has, as far as that is known. r may be nil.
func (r *Record) RegisteredBy() Caller {
	switch {
	case r == nil || r.Recovered:
		return Caller{}
	case r.State == model.StateSynced:
		return r.Caller
	}
	return r.RetainedCaller
}

// IsLocal reports whether a submitted check is one that the agent does not have. r may be nil.
func (r *Record) IsLocal(checkID string) bool {
	return r != nil && HasCheck(r.Submitted.AllChecks(), checkID) && !HasCheck(r.Admitted.AllChecks(), checkID) && !IsUndefinedCheck(r.Submitted, checkID)
}

func (r *Record) knownChecks() []model.Check {
	return slices.Concat(r.Submitted.AllChecks(), r.Admitted.AllChecks())
}
