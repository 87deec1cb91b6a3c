// Package plan decides the next step for one service, from what is desired, what is
// observed and how the last attempt went. It calls no registry, reads no clock, and
// changes nothing that it is given.
package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// Facts are everything that the step for one key depends on.
type Facts struct {
	*Setting
	Now time.Time
	// Record is the one to plan for. Parent and Sidecar have the IDs that its parent
	// and its sidecar would have, and may be nil.
	Record, Parent, Sidecar *Record
	// Namesakes have the record's ID in other namespaces, and for a withdrawal also on other nodes.
	Namesakes []*Record
	// Neighbours are the records of the node that a change to it concerns. They are set only if [Setting.ChangesNode].
	Neighbours []*Record
	// Taken has those of [Facts.CheckNeeds] that something else uses.
	Taken map[CheckKey]CheckUser
}

// Setting is what holds for every key.
type Setting struct {
	Owner          string
	Adopt          bool
	LegacyPrefixes []string
	SkipsProbes    bool
	// Epoch rises when the hooks or a registry's environment change, which outdates every judgement.
	Epoch      int
	Sources    []*Source
	Registries []*Registry
}

// Source is how far a source's silence about a service can be trusted.
type Source struct {
	model.SourceStatus
	// Started is when it was last run, at a start or a reload.
	Started       time.Time
	CompleteSince time.Time
	// Unknown has the IDs that it can neither declare nor withdraw.
	Unknown IDs
	// Withdrawn has those that it has seen go, of which it is sure even while it is not complete.
	Withdrawn IDs
	// Dropped has those that it declared before a reload, if it has not been complete since.
	Dropped IDs
	// Keep leaves its withdrawn services registered.
	Keep bool
}

// IDs is a set of service IDs, as keys spell them.
type IDs map[string]bool

// has reports whether the set has the ID of a key, or that of its parent.
func (ids IDs) has(key model.Key) bool {
	parent, _ := model.ParentID(key.ID)
	return ids[key.ID] || ids[parent]
}

// Registry is the state of one provider.
type Registry struct {
	model.ProviderStatus
	// Generation rises with each new token, with which every service must be registered again.
	Generation int
	// Nodes, by their names in lower case, Leads and Terms are from the last listing of a catalog. See [model.CatalogListing].
	Nodes map[string]ListedNode
	Leads map[string]bool
	Terms map[string]model.Term
}

// Usable reports whether the registry's last listing succeeded.
func (r *Registry) Usable() bool { return !r.Listed.IsZero() && r.Err == nil }

// StandsBy reports whether another process leads a source.
func (r *Registry) StandsBy(source string) bool { return r.Leads != nil && !r.Leads[source] }

// Record is all that is known under one key.
type Record struct {
	Key model.Key
	// Desired has the declarations of this key as a service, in the order of their sources.
	Desired []*Desired
	// AsSidecar has the declarations of the parent that make this key its sidecar.
	AsSidecar []*Desired
	// Shrunk is when a declaration of this key last went, or lost a check.
	Shrunk time.Time
	// Results rises when those of its probes outdate its judgements.
	Results int
	// Views go by the name of the registry.
	Views   map[string]*View
	Attempt Attempt
	// ReservedBy is the record whose queued or running write covers this key, or nil.
	ReservedBy *Record
}

// In returns what is known of r in one registry.
func (r *Record) In(registry string) View {
	if v := r.Views[registry]; v != nil {
		return *v
	}
	return View{}
}

// Desired is one source's declaration of one service.
type Desired struct {
	// Unconfirmed is that of [model.Status].
	Unconfirmed bool
	Source      *Source
	// Entry has its defaults filled in. Submitted is its service as it came.
	Entry     *model.Entry
	Submitted model.Service
	// Judgement is nil until it has been judged.
	Judgement *Judgement
	// Reported is the last decision that observers were told of, or nil.
	Reported *model.Decision
	// Namespace is where hooks and defaults last put it. Until it has been judged, that is the submitted one.
	Namespace string
}

// Registry names where d belongs.
func (d *Desired) Registry() string { return cmp.Or(d.Entry.Provider, model.DefaultProvider) }

// RefOf finds d's service or its sidecar, in the namespace where d belongs.
func (d *Desired) RefOf(s model.Service) model.Ref {
	ref := s.Ref()
	ref.Namespace = cmp.Or(d.Namespace, ref.Namespace)
	return ref
}

// Judgement is a decision, and how long it holds.
type Judgement struct {
	Decision *model.Decision
	// Targets, the service and then its sidecar, and Version are set if it is allowed.
	Targets []Target
	Version *Version
	// Epoch, Results and Node are as they were when it was made. Only a catalog's service has a Node.
	Epoch, Results int
	Node           model.Node
	// Precedents are set in a dry run, whose later facts are only pretended.
	Precedents []model.PrecedentFinder
	// Expires is zero for never. Failures counts the errors of hooks in a row.
	Expires  time.Time
	Failures int
	// Unsettled is the judgement as the hooks gave it, if what others hold has changed it.
	Unsettled *Judgement
}

// View is what one registry is known to have under a key.
type View struct {
	// Observed is nil if it has nothing.
	Observed *Observed
	// Unread is why the last listing says nothing of this key.
	Unread error
	Lag    *Lag
	// AsOf orders this knowledge among the engine's reads and writes.
	AsOf int
	// ListedHealth is the health at the last listing, for a service with our owner's mark.
	ListedHealth model.Health
	// HealthSince is that of [model.Observation].
	HealthSince time.Time
}

// Observed is an instance as a registry has it. It is never changed in place.
type Observed struct {
	model.Instance
	Key   model.Key
	Marks marks.Marks
	// Checks are sorted by ID, without case.
	Checks []model.CheckState
	// Revision is for a registry with conditional writes. An agent has none.
	Revision uint64
	// Node is nil on an agent, and from a registration until the next listing.
	Node *model.Node
	// Twins are the services whose IDs differ from its own only in case, sorted by ID.
	// An agent keeps them apart, and its catalog has one entry for them all.
	Twins []*Observed
}

// Spellings returns o and its twins. o may be nil.
func (o *Observed) Spellings() []*Observed {
	if o == nil {
		return nil
	}
	return append([]*Observed{o}, o.Twins...)
}

// spelt returns the twin that has exactly an ID, or else o, which may be nil.
func (o *Observed) spelt(id string) *Observed {
	for _, spelling := range o.Spellings() {
		if spelling.Service.ID == id {
			return spelling
		}
	}
	return o
}

// Observe reads the marks of a registered service. It takes over checks, and sorts them.
func Observe(key model.Key, s model.Service, checks []model.CheckState) *Observed {
	o := &Observed{Instance: model.Instance{Service: s}, Key: key, Marks: marks.Read(s.Meta, s.Tags), Checks: checks}
	// Anyone can set the mark, so the ID must agree with it.
	if parent, ok := model.ParentID(s.ID); ok && o.Marks.Sidecar {
		o.Parent = parent
	}
	slices.SortFunc(o.Checks, func(a, b model.CheckState) int { return compareToID(a, b.ID) })
	return o
}

func compareToID(c model.CheckState, id string) int {
	return strings.Compare(strings.ToLower(c.ID), strings.ToLower(id))
}

// Check finds a check by its ID in any case. o may be nil.
func (o *Observed) Check(id string) (model.CheckState, bool) {
	if o != nil {
		if i, found := slices.BinarySearchFunc(o.Checks, id, compareToID); found {
			return o.Checks[i], true
		}
	}
	return model.CheckState{}, false
}

// Lag is a lasting difference between a registry and the catalog behind it.
type Lag struct {
	State  model.State
	Reason string
	// Published is the catalog's version, or nil.
	Published *Observed
	// Leftover is set if only the catalog has the service. Strays are checks that only it has.
	Leftover bool
	Strays   []string
}

// Attempt is how the writes for one key have gone.
type Attempt struct {
	// Synced is the judgement that the registry was last seen to match.
	Synced *Judgement
	// Version is the last that was written or found in sync, until it is withdrawn and gone.
	Version *Version
	// Ref outlives the declaration, because reading and removing a service may need its token.
	Ref model.Ref
	// Supervised remembers the definitions of checks that outlive their declaration.
	Supervised []model.Check

	Failures  int
	LastError string
	NotBefore time.Time
	GaveUp    bool
	// Unsure is set after a write of unknown result, of which a read-back proves nothing.
	Unsure bool

	// Generation is the registry's at the last registration.
	Generation int
	// MustRewrite asks for a registration although nothing differs.
	MustRewrite bool
	// Reaps counts the times in a row that the service was reaped. Reaped is set until it is back.
	Reaps  int
	Reaped bool
	Repeat Repeat
}

// Repeat is a repair or a removal that someone else may keep undoing.
type Repeat struct {
	// Signature is that of the last write, and Times how often in a row it was made.
	Signature string
	Times     int
	// NotBefore is when it may be made again. After Until it no longer counts.
	NotBefore, Until time.Time
}

// CheckKey identifies a check in one registry, where all services share the IDs of checks.
type CheckKey struct {
	Registry string
	Key      model.Key
}

// CheckUser is what has a check ID, or is about to register it.
type CheckUser struct {
	// Name is for people, such as `service "web"`.
	Name string
	// Record is nil unless a service is observed to have the check.
	Record *Record
}

// CheckNeeds lists the checks that a step may write or remove, and that others may use.
func (f Facts) CheckNeeds() (needs []CheckKey) {
	r := f.Record
	for _, d := range r.Desired {
		if d.Judgement != nil {
			for _, c := range d.Judgement.Decision.Service.AllChecks() {
				needs = append(needs, CheckKey{d.Registry(), r.Key.With(c.ID)})
			}
		}
		for _, part := range []*Record{r, f.Sidecar} {
			if part == nil || part.In(d.Registry()).Lag == nil {
				continue
			}
			for _, id := range part.In(d.Registry()).Lag.Strays {
				needs = append(needs, CheckKey{d.Registry(), r.Key.With(id)})
			}
		}
	}
	return needs
}

// Owns reports whether o was written by one of this owner's engines. o may be nil.
func (s *Setting) Owns(o *Observed) bool {
	return o != nil && o.Marks.Owner == s.Owner && !slices.Contains([]string{"", model.GatewaySource, marks.MemberSource}, o.Marks.Source)
}

// Source returns the source with a name, or nil.
func (s *Setting) Source(name string) *Source {
	for _, source := range s.Sources {
		if source.Name == name {
			return source
		}
	}
	return nil
}

func (s *Setting) registry(name string) *Registry {
	for _, r := range s.Registries {
		if r.Name == name {
			return r
		}
	}
	return nil
}
