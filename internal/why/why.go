// Package why gathers what one token may know of one service, for `registrar why`. It also decides which refusals
// a token may see, for that command and for the gateway that answers it. docs/why.md is the guide.
package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/suggest"
	"github.com/policy-registrar/registrar/provider/consul"
)

// maxNear bounds the near names that are offered, and that are read in search of an ID.
const maxNear = 5

// Options are for [Ask].
type Options struct {
	// Agent has the token of whoever asks, and may be a gateway.
	Agent *consul.Provider
	// Fleet says where members would publish.
	Fleet fleet.Settings
	// Local asks the registrar on this host. It is the last resort.
	Local         func(context.Context) (status.Status, error)
	NomadServices []string
	// Stale has the history that earlier runs of `stale` have left, if any.
	Stale stale.Options
}

// inquiry is one call of [Ask].
type inquiry struct {
	Options
	client consulapi.Client
	// place has no name.
	place Question
	facts datacenter.Facts
	// listed are the names whose instances have been read, in lower case.
	listed map[string]bool
	// seesEveryNode is false if Consul may leave out instances, which it does in silence.
	seesEveryNode bool
}

// Ask answers for a name or an ID. It fails alike for every name of which the token may see nothing.
func Ask(ctx context.Context, name string, opts Options) (answer datacenter.Answer, _ error) {
	env, err := opts.Agent.Environment(ctx)
	if err != nil {
		return answer, err
	}
	in := &inquiry{
		Options: opts, client: consulapi.Client{Consul: opts.Agent}, listed: map[string]bool{},
		place: Question{Namespace: env.Namespace, Partition: env.Partition}, facts: datacenter.Facts{NomadServices: opts.NomadServices},
	}
	if err := in.addInstances(ctx, name); err != nil {
		return answer, err
	}
	in.seesEveryNode, _ = in.client.Permits(ctx, consulapi.Right{Resource: "node", Access: "read", Partition: env.Partition}) // false with an error

	subject, isRegistered := name, len(in.facts.Catalog) > 0
	var near []string
	if !isRegistered {
		if subject, near, isRegistered, err = in.search(ctx, name); err != nil {
			return answer, err
		}
	}
	if err := in.addRefusals(ctx, subject); errors.Is(err, ErrForbidden) && !isRegistered {
		return answer, fmt.Errorf("the token may not read a service named %q; it needs service:read on that name%s", name, hint(near))
	} else if err != nil {
		in.unseen("refusals: " + err.Error())
	}
	if isRegistered && (!in.seesEveryNode || len(in.facts.Catalog) == 0) {
		in.unseen(`instances on nodes that the token may not read: the name is registered, and listing all needs node_prefix "" { policy = "read" }`)
	}
	if slices.ContainsFunc(in.facts.Catalog, audit.IsExcepted) {
		in.unseen("Consul's servers and a fleet's members, which no policy judges; `registrar fleet status` shows the members")
	}
	in.addStale(ctx)

	answer = datacenter.Build(in.facts).Why(subject)
	if len(answer.Services) == 0 && !isRegistered {
		answer.Near = near
	}
	return answer, ctx.Err()
}

func hint(near []string) string {
	if len(near) == 0 {
		return ""
	}
	return "; near names that it may read: " + strings.Join(near, ", ")
}

func (in *inquiry) unseen(what string) {
	if what = redact.Text(what); !slices.Contains(in.facts.Unseen, what) {
		in.facts.Unseen = append(in.facts.Unseen, what)
	}
}

func (in *inquiry) addInstances(ctx context.Context, name string) error {
	if in.listed[strings.ToLower(name)] {
		return nil
	}
	in.listed[strings.ToLower(name)] = true
	instances, err := in.Agent.InstancesIn(ctx, "", name)
	in.facts.Catalog = append(in.facts.Catalog, instances...)
	return err
}

// search is for a word under which the catalog lists no instance. It may still be a name whose nodes are hidden, or an
// ID. Consul finds nothing by its ID, but most IDs have the name in them, and most rewritten names the submitted one.
func (in *inquiry) search(ctx context.Context, word string) (subject string, near []string, isRegistered bool, _ error) {
	var services map[string][]string // which needs no right to a node
	if _, err := in.client.Read(ctx, consulapi.Stale, "catalog/services", consulapi.Query("ns", in.place.Namespace), &services); err != nil {
		return "", nil, false, err
	}
	names := slices.Sorted(maps.Keys(services))
	if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, word) }); i >= 0 {
		return names[i], nil, true, nil
	}
	near = nearNames(word, names)
	for _, name := range near {
		instances, err := in.Agent.InstancesIn(ctx, "", name)
		if err != nil {
			return "", nil, false, err
		}
		if slices.ContainsFunc(instances, func(i consul.Instance) bool { return strings.EqualFold(i.Service.ID, word) }) {
			in.facts.Catalog, in.listed[strings.ToLower(name)] = instances, true
			return word, nil, true, nil
		}
	}
	return word, near, false, nil
}

// nearNames returns the names that hold a word, are a part of it, or are a slip away. The nearest in length come first.
func nearNames(word string, names []string) []string {
	lower := strings.ToLower(word)
	near := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		other := strings.ToLower(name)
		return !strings.Contains(other, lower) && !strings.Contains(lower, other) && suggest.Closest(word, []string{name}) == ""
	})
	distance := func(name string) int { return max(len(name)-len(word), len(word)-len(name)) }
	slices.SortStableFunc(near, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	return near[:min(len(near), maxNear)]
}

// addRefusals asks under the first spelling that the token may read, since ACLs mind the case and the catalog does not.
// It also reads the instances that the refusals are about, which may have another name.
func (in *inquiry) addRefusals(ctx context.Context, subject string) (err error) {
	spellings := []string{subject, strings.ToLower(subject)}
	if len(in.facts.Catalog) > 0 {
		if listed := in.facts.Catalog[0].Service.Name; strings.EqualFold(listed, subject) {
			spellings = append(spellings, listed)
		} else { // the subject is an ID
			spellings = []string{listed}
		}
	}
	var excerpt Excerpt
	for _, name := range slices.Compact(spellings) {
		q := in.place
		q.Name = name
		if excerpt, err = in.readRefusals(ctx, q); !errors.Is(err, ErrForbidden) {
			break
		}
	}
	for _, what := range excerpt.Unseen {
		in.unseen(what)
	}
	in.facts.Fleet = &fleet.Status{IsPartial: true}
	for _, list := range excerpt.Lists {
		in.facts.Fleet.Members = append(in.facts.Fleet.Members, fleet.Listed{Node: list.Node, Owner: list.Owner, Down: list.IsDown})
		in.facts.Refusals = append(in.facts.Refusals, fleet.Refusals{Node: list.Node, Owner: list.Owner, Services: list.Services})
		for _, r := range list.Services {
			if err := in.addInstances(ctx, listedName(r)); err != nil {
				in.unseen("instances: " + err.Error())
			}
		}
	}
	return err
}

func (in *inquiry) addStale(ctx context.Context) {
	snapshot, err := stale.ReadOf(ctx, in.Agent, in.facts.Catalog)
	if err != nil {
		in.unseen("whether instances are stale: " + err.Error())
		return
	}
	opts := in.Stale
	opts.Now = time.Now().UTC()
	opts.History = opts.History.After(snapshot, opts.Now)
	in.facts.Stale = stale.Find(snapshot, opts).Stale
}
