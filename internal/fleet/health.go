package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Catalog is where a roll-out reads health. The Provider of provider/consul is one.
type Catalog interface {
	InstancesIn(ctx context.Context, namespace, name string) ([]consul.Instance, error)
	CriticalIn(ctx context.Context, namespace string) (map[model.Key]string, error)
}

// The publisher leaves a report of its own, on what was critical before the stage, for a command that resumes it.
const publisherName, beforeReport = "(publisher)", "before"

// criticalAmong reads the critical instances of the default namespace, and of those that some instances are in.
func (ro *rollout) criticalAmong(ctx context.Context, watched []Watched) (map[model.Key]string, error) {
	namespaces, critical := map[string]bool{"": true}, map[model.Key]string{}
	for _, w := range watched {
		namespaces[w.Namespace] = true
	}
	return critical, ro.persist(ctx, func() error {
		for namespace := range namespaces {
			found, err := ro.Catalog.CriticalIn(ctx, namespace)
			if err != nil {
				return err
			}
			maps.Copy(critical, found)
		}
		return nil
	})
}

// noteCritical comes before a stage is published, so that no release is blamed for what was critical already.
func (ro *rollout) noteCritical(ctx context.Context, stage *Stage, members []Listed) error {
	var planned []Watched
	for _, m := range members {
		planned = append(planned, ro.in.get(m, planReport).watched()...)
	}
	critical, err := ro.criticalAmong(ctx, planned)
	if err != nil {
		return err
	}
	for _, w := range ro.last.tried { // it passed before an earlier stage rewrote it
		delete(critical, w.key())
	}
	before := Report{Serial: stage.Rollout}
	for key := range critical {
		before.Critical = append(before.Critical, digestOf(key))
	}
	ro.setCritical(before)
	return ro.persist(ctx, func() error { return ro.writeReport(ctx, publisherName, beforeReport, before) })
}

func (ro *rollout) setCritical(before Report) {
	ro.wasCritical = map[string]bool{}
	for _, instance := range before.Critical {
		ro.wasCritical[instance] = true
	}
}

// usualHealthPeriod fits more than twice into the minute for which Consul keeps a critical instance at least.
const usualHealthPeriod = 20 * time.Second

// spells remember what was critical during a watch, since an instance that is reaped for it leaves no trace.
// Both maps have the ID of a critical check for each instance.
type spells struct {
	readAt time.Time
	// latest is the last reading, and long has the instances that two readings in a row have found.
	latest, long map[model.Key]string
}

func newSpells() *spells { return &spells{readAt: time.Now(), long: map[model.Key]string{}} }

// noteSpells reads health if that is due.
func (ro *rollout) noteSpells(ctx context.Context, s *spells, watched []Watched) error {
	if len(watched) == 0 || time.Since(s.readAt) < cmp.Or(ro.HealthPeriod, usualHealthPeriod) {
		return nil
	}
	critical, err := ro.criticalAmong(ctx, watched)
	for instance, check := range critical {
		if s.latest[instance] != "" {
			s.long[instance] = check
		}
	}
	s.readAt, s.latest = time.Now(), critical
	return err
}

// checkHealth returns a RolledBack for a service that has lost most of its watched instances.
// Fewer cannot be told from chance, and are only named. One that was long critical counts as lost if it has gone.
func (ro *rollout) checkHealth(ctx context.Context, watched []Watched, longCritical map[model.Key]string) error {
	if len(watched) == 0 {
		return nil
	}
	byService := map[model.Key][]Watched{}
	for _, w := range watched {
		byService[w.serviceKey()] = append(byService[w.serviceKey()], w)
	}
	critical, err := ro.criticalAmong(ctx, watched)
	if err != nil {
		return err
	}
	hasFailed := func(w Watched) bool { return critical[w.key()] != "" || longCritical[w.key()] != "" }
	var tolerated []string
	for _, service := range slices.SortedFunc(maps.Keys(byService), model.Key.Compare) {
		instances := byService[service]
		if !slices.ContainsFunc(instances, hasFailed) {
			continue
		}
		isListed, err := ro.listedLike(ctx, instances[0])
		if err != nil {
			return err
		}
		var lost []string
		passing := 0
		for _, w := range instances {
			switch key := w.key(); {
			case critical[key] != "":
				lost = append(lost, fmt.Sprintf("%s, by its check %q", w, critical[key]))
			case isListed[key]:
				passing++
			case longCritical[key] != "":
				lost = append(lost, fmt.Sprintf("%s, removed after its check %q had failed", w, longCritical[key]))
			}
		}
		switch name := instances[0].Service; {
		case passing == 0:
			return &RolledBack{fmt.Sprintf("the service %q has lost every healthy instance that the release rewrote: %s", name, Few(lost))}
		case len(lost) > passing:
			return &RolledBack{fmt.Sprintf("the service %q has lost %d of the %d healthy instances that the release rewrote: %s",
				name, len(lost), len(lost)+passing, Few(lost))}
		}
		tolerated = append(tolerated, lost...)
	}
	if len(tolerated) > 0 {
		ro.Progress("  critical since the stage began, beside instances that pass: %s", Few(tolerated))
	}
	return ro.checkReadable(ctx, watched)
}

// listedLike returns the instances that the catalog has of a watched instance's service.
func (ro *rollout) listedLike(ctx context.Context, w Watched) (map[model.Key]bool, error) {
	var listed []consul.Instance
	err := ro.persist(ctx, func() (err error) {
		listed, err = ro.Catalog.InstancesIn(ctx, w.Namespace, w.Service)
		return err
	})
	isListed := map[model.Key]bool{}
	for _, i := range listed {
		isListed[model.NewKey(i.Node.Name, i.Service.Namespace, i.Service.ID)] = true
	}
	return isListed, err
}

// checkReadable fails if the token is why a service shows no critical check.
func (ro *rollout) checkReadable(ctx context.Context, watched []Watched) error {
	needed := map[consulapi.Right]bool{}
	for _, w := range watched {
		needed[consulapi.Right{Resource: "service", Segment: w.Service, Access: "read", Namespace: w.Namespace}] = true
	}
	rights := slices.SortedFunc(maps.Keys(needed), func(a, b consulapi.Right) int { return cmp.Compare(a.Segment, b.Segment) })
	hidden, err := ro.firstLacking(ctx, rights...)
	if hidden != nil {
		return fmt.Errorf("the health of a rewritten service cannot be read, so the stage stays as it is: "+
			"the token may not read the service %q", hidden.Segment)
	}
	return err
}

// firstLacking returns nil if the token has every right, or if the agent is too old to tell.
func (ro *rollout) firstLacking(ctx context.Context, rights ...consulapi.Right) (lacking *consulapi.Right, _ error) {
	err := ro.persist(ctx, func() error {
		has, err := ro.KV.Authorize(ctx, rights...)
		if consulapi.Status(err) == http.StatusNotFound {
			return nil
		}
		if i := slices.IndexFunc(rights, func(r consulapi.Right) bool { return !has[r] }); i >= 0 && err == nil {
			lacking = &rights[i]
		}
		return err
	})
	return lacking, err
}
