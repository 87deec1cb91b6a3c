// Package notify is the watches: it tells a URL or a command of what happens to services.
package notify

import (
	"os"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/status"
)

const healthEvent, outdatedEvent, findingEvent = "health", "outdated", "finding"

// Kinds are the kinds of event: a service's entry into a state, a change of its health, its becoming outdated, or a finding of the coordinator.
var Kinds = []string{
	string(model.StateDenied), string(model.StateRetained), string(model.StateHeld), string(model.StateConflict), string(model.StateFailing), healthEvent, outdatedEvent, findingEvent,
}

// event is what a receiver gets. Its JSON is a contract.
type event struct {
	Format int       `json:"format"`
	Watch  string    `json:"watch"`
	Kind   string    `json:"event"`
	Time   time.Time `json:"time"`
	Host   string    `json:"host"`
	Owner  string    `json:"owner"`

	ID        string `json:"id"`
	Namespace string `json:"namespace,omitempty"`
	Node      string `json:"node,omitempty"`
	Name      string `json:"name"`
	Source    string `json:"source"`
	Origin    string `json:"origin,omitempty"`
	Reason    string `json:"reason,omitempty"`

	Health         model.Health   `json:"health,omitempty"`
	PreviousHealth model.Health   `json:"previous_health,omitempty"`
	Checks         []status.Check `json:"checks,omitempty"`

	Finding *audit.Finding `json:"finding,omitempty"`
}

// Notifier turns what engines and gateways observe into events. It outlives
// reloads, so that a new engine does not repeat what the last one said.
type Notifier struct {
	owner, host string

	mu      sync.Mutex
	watches *Watches
	// told is the last event of each service that is still in trouble.
	told map[serviceKey]trouble
	// outdated is the reason last told of each service that is still outdated.
	outdated map[serviceKey]string
}

type serviceKey struct {
	source string
	id     model.ScopedID
}

type trouble struct {
	state  model.State
	reason string
}

// New returns a notifier without watches.
func New(owner string) *Notifier {
	host, _ := os.Hostname()
	return &Notifier{owner: owner, host: host, watches: &Watches{}, told: map[serviceKey]trouble{}, outdated: map[serviceKey]string{}}
}

// Swap starts watches, and stops those before them.
func (n *Notifier) Swap(watches *Watches) { n.swap(watches, drainTime) }

// Close ends the notifier, and gives the events that wait some time.
func (n *Notifier) Close(limit time.Duration) { n.swap(&Watches{}, limit) }

func (n *Notifier) swap(watches *Watches, limit time.Duration) {
	watches.start()
	n.mu.Lock()
	old := n.watches
	n.watches = watches
	n.mu.Unlock()
	old.stop(limit)
}

// Observer returns what an engine or a gateway must be given. It never waits for a receiver.
func (n *Notifier) Observer() model.Observer {
	return model.Observer{Status: n.statusChanged, Health: n.healthChanged}
}

func (n *Notifier) statusChanged(s model.Status) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tellState(s)
	n.tellOutdated(s)
}

func (n *Notifier) tellState(s model.Status) {
	key, now := serviceKey{s.Source, s.ScopedID()}, trouble{s.State, s.Reason}
	switch s.State {
	case model.StatePending: // it may come back to where it was
		return
	case model.StateSynced, model.StateGone, model.StateWithdrawn, model.StateOrphaned:
		delete(n.told, key)
		return
	case model.StateFailing, model.StateConflict:
		now.reason = "" // each attempt, and each of two declarations, words it differently
	}
	if n.told[key] != now {
		n.told[key] = now
		n.send(eventOf(string(s.State), s))
	}
}

// tellOutdated forgets a service only once it is in order or gone. A refused attempt to register it
// again, or a hook's error, hides that it is outdated and does not end that.
func (n *Notifier) tellOutdated(s model.Status) {
	key := serviceKey{s.Source, s.ScopedID()}
	switch told, wasTold := n.outdated[key]; {
	case s.Outdated && (!wasTold || told != s.Reason):
		n.outdated[key] = s.Reason
		n.send(eventOf(outdatedEvent, s))
	case !s.Outdated && (s.State == model.StateSynced || s.State == model.StateGone):
		delete(n.outdated, key)
	}
}

func eventOf(kind string, s model.Status) event {
	service := status.NewService(s, model.Observation{})
	return event{Kind: kind, ID: s.ID, Namespace: s.Namespace, Node: s.Node, Name: service.Name, Source: s.Source, Origin: service.Origin, Reason: s.Reason}
}

func (n *Notifier) healthChanged(now model.Observation, before model.Health) {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, source := now.Service.Owner()
	n.send(event{
		Kind: healthEvent, ID: now.Service.ID, Namespace: now.Service.ScopedID().Namespace, Node: now.Node, Name: now.Service.Name, Source: source,
		Health: now.Health(), PreviousHealth: before, Checks: status.Checks(now.Checks),
	})
}

// Found tells of a new finding of the coordinator's audit.
func (n *Notifier) Found(f audit.Finding) {
	if f.Kind != audit.Denied && f.Kind != audit.Warning && f.Kind != audit.Error {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.send(event{Kind: findingEvent, ID: f.Instances[0].ID, Name: f.Service, Source: "catalog", Reason: f.Hook + ": " + f.Message, Finding: &f})
}

func (n *Notifier) send(e event) {
	e.Format, e.Time, e.Host, e.Owner = 1, time.Now().UTC(), n.host, n.owner
	for _, w := range n.watches.all {
		w.offer(e)
	}
}
