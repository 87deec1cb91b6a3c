package coordinator

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
)

// janitor frees the claims of instances that have gone, and whose members cannot. It lasts for one term.
type janitor struct {
	*Coordinator
	session string
	// goneSince has the instances that every look since then has shown to be gone.
	goneSince map[instance]time.Time
}

type instance struct{ node, namespace, id, service string }

// looksPerGrace is how often each is looked for before its claims go.
const looksPerGrace = 10

func (j *janitor) run(term context.Context) {
	for ok := true; ok; ok = fleet.Sleep(term, j.Grace/looksPerGrace) {
		if err := j.sweep(term); err != nil && term.Err() == nil {
			j.goneSince = nil
			j.Log.Warn("cannot look for the claims of dead nodes", "error", err)
		}
	}
}

// instanceOf fails for a catalog write to a place that is not read here.
func instanceOf(use shared.Use) (_ instance, isKnown bool) {
	node, _, _ := strings.Cut(use.Member, "/")
	i := instance{node: cmp.Or(use.Node, node), namespace: use.Namespace, id: use.ID, service: use.Service}
	if place, isCatalogWrite := strings.CutPrefix(use.ID, "/"); isCatalogWrite {
		i.node, i.id, _ = strings.Cut(place, "/")
	}
	return i, !strings.Contains(i.node, "?")
}

func (j *janitor) sweep(ctx context.Context) error {
	members, err := j.Members(ctx)
	if err != nil {
		return err
	}
	isRunning := map[string]bool{}
	for _, m := range members {
		isRunning[m.Name()] = !m.Down
	}
	entries, err := shared.List(ctx, j.Fleet)
	if err != nil {
		return err
	}
	gone, looked := map[instance]time.Time{}, map[instance]bool{}
	for _, e := range entries {
		for _, use := range e.Uses {
			if i, isKnown := instanceOf(use); isKnown && !isRunning[use.Member] && !looked[i] {
				looked[i] = true
				if isGone, err := j.isGone(ctx, i); err != nil {
					return err
				} else if isGone {
					gone[i] = cmp.Or(j.goneSince[i], time.Now())
				}
			}
		}
	}
	j.goneSince = gone
	for _, e := range entries {
		if err := j.free(ctx, e, isRunning); err != nil && !errors.Is(err, consulapi.ErrConflict) { // the next sweep sees what has changed
			return err
		}
	}
	return nil
}

// isGone asks the leader of the servers. ACLs hide an instance in silence, so its absence counts only for a token that may read it.
func (j *janitor) isGone(ctx context.Context, i instance) (bool, error) {
	mayRead, err := j.KV.Permits(ctx, consulapi.Right{Resource: "node", Segment: i.node, Access: "read"}, consulapi.Right{Resource: "service", Segment: i.service, Access: "read", Namespace: i.namespace})
	if err != nil || !mayRead {
		return false, err
	}
	query := url.Values{}
	if j.Agent().HasNamespaces() {
		query.Set("ns", cmp.Or(i.namespace, "default"))
	}
	var listed []struct {
		Node, ServiceID string
		ServiceProxy    struct{ DestinationServiceID string }
	}
	if _, err := j.KV.Read(ctx, consulapi.Consistent, "catalog/service/"+i.service, query, &listed); err != nil {
		return false, err
	}
	for _, entry := range listed {
		// The claim of a sidecar has its name, and the ID of its parent.
		isIt := strings.EqualFold(entry.ServiceProxy.DestinationServiceID, i.id) || parentOf(entry.ServiceID) == parentOf(i.id)
		if isIt && strings.EqualFold(entry.Node, i.node) {
			return false, nil
		}
	}
	return true, nil
}

// parentOf is an ID without case, and without the ending that Consul gives a sidecar's.
func parentOf(id string) string { return strings.TrimSuffix(strings.ToLower(id), "-sidecar-proxy") }

func (j *janitor) free(ctx context.Context, e shared.Entry, isRunning map[string]bool) error {
	kept := slices.DeleteFunc(slices.Clone(e.Uses), func(use shared.Use) bool {
		i, _ := instanceOf(use)
		since, isGone := j.goneSince[i]
		return isGone && !isRunning[use.Member] && time.Since(since) >= j.Grace
	})
	if len(kept) == len(e.Uses) {
		return nil
	}
	_, err := j.KV.Do(ctx, consulapi.Op{Verb: "check-session", Key: j.Key(fleet.CoordinatorKey), Session: j.session}, e.Replace(j.Fleet, kept))
	if err == nil {
		j.Log.Info("freed the claims of instances that have gone", "hook", e.Hook, "key", e.Key.Key, "instances", len(e.Uses)-len(kept))
	}
	return err
}
