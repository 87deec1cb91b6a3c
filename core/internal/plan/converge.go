package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

const sidecarPath = "/connect/sidecar_service"

// converge returns the write that makes d's registry match a judgement, or nil if it does.
// With rewrite, the service is sent even then. An obstacle says why there can be no write yet.
func (p *planner) converge(d *Desired, j *Judgement, rewrite bool) (_ *Write, obstacle string) {
	w := p.newWrite(model.OpUpdate, d.Entry.Service.ID, d.Registry())
	w.Register, w.Generation, w.Version = rewrite, p.registry(w.Provider).Generation, j.Version
	// An agent does not send again what the servers refused under an old token, unless it changes.
	w.Republish = rewrite && (p.Record.Attempt.MustRewrite || p.needsRewrite(d, p.registry(w.Provider)) && p.Lag(w.Provider) != nil)
	p.compareNode(w, d, p.Record.In(w.Provider).Observed)
	keepsLabels := p.keepsLabels(d, j)
	for _, t := range j.Targets {
		record := p.recordOf(t)
		w.cover(record, t.Service.Ref())
		have := record.In(w.Provider).Observed
		if keepsLabels {
			t = t.withLabelsOf(have)
		}
		for _, old := range p.superseded(have, t) {
			if refusal := p.remove(w, record, Removal{Ground: Replaced, Of: old}, d); refusal != "" {
				return nil, "its old registration must go first: " + refusal
			}
			w.note(t.path()+"/id", old.Service.ID, t.Service.ID)
			have = nil
		}
		part := Part{Instance: t.over(have), Key: record.Key, New: have == nil}
		part.Service.Checks = p.initialStatuses(d, t)
		part.SparesTTLs = !rewrite && p.checksStand(j, part, have)
		w.compareService(t, have)
		changes := len(w.Changes)
		p.compareChecks(w, d, t, &part, have)
		p.dropChecks(w, d, t, have)
		// When central defaults change, an agent repeats a proxy's last registration, with the checks that it had then.
		w.Register = w.Register || t.Service.Kind != "" && len(w.Changes) > changes
		w.Parts = append(w.Parts, part)
	}
	if old := p.Sidecar.In(w.Provider).Observed; len(j.Targets) == 1 && old != nil && old.Parent != "" {
		if refusal := p.remove(w, p.Sidecar, Removal{Ground: Withdrawn, Of: old}, d); refusal == "" {
			w.note(sidecarPath, old.Service.ID, "")
		} else if p.Owns(old) {
			p.kept = fmt.Sprintf("its sidecar %q is %s", old.Service.ID, refusal)
		}
	}

	if !w.Register && len(w.Changes) == 0 {
		return nil, ""
	}
	if p.Record.In(w.Provider).Observed == nil {
		w.Op, w.Changes = model.OpRegister, nil
	}
	w.Relabels = j.Decision.Probing != nil && !rewrite && w.onlyRelabels()
	w.Drift = p.Record.Attempt.Synced == j && !rewrite && len(w.Removals) == 0
	return w, ""
}

// superseded returns the registrations that t cannot overwrite, since they have another spelling or partition.
// There are several after a change of spelling that was cut short. A twin that is not ours stays.
func (p *planner) superseded(have *Observed, t Target) []*Observed {
	return slices.DeleteFunc(have.Spellings(), func(o *Observed) bool {
		return o.Service.ID == t.Service.ID && sameScope(t.Service, o.Service) || o != have && !p.Owns(o)
	})
}

// checksStand reports whether the registered checks of part have nothing to gain from being sent again. They carry their
// service's token, which the marks cover, and its name and tags, so they go along with a first repair of those.
func (p *planner) checksStand(j *Judgement, part Part, have *Observed) bool {
	if have == nil || have.Marks != marks.Read(part.Service.Meta, nil) {
		return false
	}
	attempt := p.Record.Attempt
	isRepeated := attempt.Synced == j && p.Now.Before(attempt.Repeat.Until)
	return isRepeated || have.Service.Name == part.Service.Name && slices.Equal(have.Service.Tags, part.Service.Tags)
}

func (w *Write) compareService(t Target, have *Observed) {
	if have == nil {
		w.Register = true
		if t.Parent != "" {
			w.note(sidecarPath, "", t.Service.ID)
		}
		return
	}
	if want, got := t.comparable(have); !reflect.DeepEqual(want, got) {
		w.Register = true
		for _, c := range model.Diff(got, want) {
			if isAgents := marks.Read(want.Meta, nil).Hidden == have.Marks.Hidden && isAddition(c); !isAgents {
				c.Path = t.path() + c.Path
				w.Changes = append(w.Changes, c)
			}
		}
	}
	for _, c := range admit.AutomaticChecks(t.Instance) {
		if _, ok := have.Check(c.ID); !ok {
			w.Register = true
			w.note(t.checkPath(c.ID), "", "automatic check")
		}
	}
}

// initialStatuses returns the checks of t as they should start. A reaped service
// must prove itself again; one that moves between registries keeps its health.
func (p *planner) initialStatuses(d *Desired, t Target) []model.Check {
	checks := slices.Clone(t.Service.Checks)
	old := p.recordOf(t).In(p.movedFrom(d)).Observed
	for i, c := range checks {
		if state, ok := old.Check(c.ID); ok && state.Notes == c.Notes {
			c.Status = state.Status
		}
		if p.Record.Attempt.Reaped {
			c.Status = model.Critical
		}
		checks[i].Status = cmp.Or(d.Entry.Health[c.ID], c.Status)
	}
	return checks
}

// compareChecks finds the checks of part that must be sent. One that has another type,
// spelling or service is removed first, since Consul would keep its old probe running.
func (p *planner) compareChecks(w *Write, d *Desired, t Target, part *Part, have *Observed) {
	for i := range part.Service.Checks {
		want, record := &part.Service.Checks[i], p.recordOf(t)
		if user, taken := p.checkUser(d, t, want.ID); taken && user.Record != nil {
			record = user.Record
		}
		user := record.In(w.Provider).Observed
		got, exists := user.Check(want.ID)
		gotType := cmp.Or(got.Type, model.CheckType(marks.CheckType(got.Notes)))
		inPlace := exists && user == have && got.ID == want.ID && gotType == want.Type
		if inPlace && got.Notes == want.Notes && got.Name == want.Name && got.Definition == p.definitionIn(w.Provider, *want) {
			continue
		}

		change := model.Change{Path: t.checkPath(want.ID), From: word("")}
		if exists { // the old definition cannot be read back
			change.From = word(string(cmp.Or(gotType, "unknown")) + " check")
		}
		if exists && !inPlace {
			// A check keeps its status through a change of spelling. A type that is not known may well be the same.
			isSameType := gotType == want.Type || gotType == "" || gotType == model.CheckScript && declaresScript(d, want.ID)
			if record == p.recordOf(t) && isSameType {
				want.Status = got.Status
			}
			// No refusal is left: conflict has found the service ours, and its registry usable.
			p.remove(w, record, Removal{Ground: Replaced, Of: user, CheckID: got.ID}, d)
		}
		if p.Record.In(w.Provider).Observed != nil { // a registration lists no changes
			change.To = definitionOf(*want)
		}
		w.Changes, part.Changed = append(w.Changes, change), append(part.Changed, *want)
	}
}

// definitionIn is what a registry should show of how a check is run.
func (p *planner) definitionIn(registry string, c model.Check) string {
	if p.registry(registry).Environment.ESM {
		return c.CatalogDefinition()
	}
	return ""
}

// declaresScript reports whether a check is a script, even if a TTL check stands for it.
func declaresScript(d *Desired, checkID string) bool {
	return slices.ContainsFunc(d.Entry.Service.AllChecks(), func(c model.Check) bool { return c.ID == checkID && c.Type == model.CheckScript })
}

// dropChecks removes the checks that t no longer has, as far as the gate allows.
func (p *planner) dropChecks(w *Write, d *Desired, t Target, have *Observed) {
	if have == nil {
		return
	}
	wanted, declared := checkKeys(have.Key, t.Service.Checks, admit.AutomaticChecks(t.Instance)), checkKeys(have.Key, d.Entry.Service.AllChecks())
	for _, got := range have.Checks {
		if wanted[have.Key.With(got.ID)] {
			continue
		}
		r := Removal{Ground: Withdrawn, Of: have, CheckID: got.ID}
		if declared[have.Key.With(got.ID)] {
			r.Ground = Rejected
		}
		if refusal := p.remove(w, p.recordOf(t), r, d); refusal == "" {
			w.note(t.checkPath(got.ID), cmp.Or(marks.CheckType(got.Notes), "automatic")+" check", "")
		} else if mayRemoveCheck(r) {
			p.kept = cmp.Or(p.kept, fmt.Sprintf("check %q is %s", got.ID, refusal))
		}
	}
}

func checkKeys(service model.Key, lists ...[]model.Check) map[model.Key]bool {
	keys := map[model.Key]bool{}
	for _, checks := range lists {
		for _, c := range checks {
			keys[service.With(c.ID)] = true
		}
	}
	return keys
}

// note describes a change in words; an empty word means absent.
func (w *Write) note(path, from, to string) {
	w.Changes = append(w.Changes, model.Change{Path: path, From: word(from), To: word(to)})
}

func word(s string) json.RawMessage {
	if s == "" {
		return json.RawMessage("null")
	}
	return jsontree.Raw(redact.Text(s))
}

// definitionOf shows a check without what names or marks it.
func definitionOf(c model.Check) json.RawMessage {
	tree := jsontree.Of(model.Service{Checks: []model.Check{c}}.Redacted().Checks[0])
	for _, name := range []string{"id", "name", "notes"} {
		delete(tree, name)
	}
	return jsontree.Raw(tree)
}
