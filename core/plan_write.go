package core

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// write is the calls that bring one service, with its sidecar, to its target.
type write struct {
	Action
	calls []call
	// reads are what to read first if our view of the provider is old.
	reads []Ref
	// declared is when the wish behind the write was made.
	declared time.Time
	// registers is set if the whole service is sent, in this generation of the holdings.
	registers  bool
	generation int
	// bestEffort writes fail without being reported.
	bestEffort bool
}

type verb int

const (
	registerService verb = iota
	registerCheck
	deregisterService
	deregisterCheck
	heartbeat
	// retract removes a check from the catalog, or without one its service.
	retract
)

// call is one request to a provider.
type call struct {
	verb    verb
	ref     Ref
	service Service
	check   Check
}

// standInSuffix makes the ID of a check that stands in while another is replaced.
const standInSuffix = ":replacing"

// draft gathers a write. Nothing goes before the provider has accepted what
// replaces it, so that a refusal leaves the service as it was.
type draft struct {
	// replaced are the service's old entries under another spelling or namespace.
	replaced              []call
	before, checks, after []call
	services              []Service
	rewrite               bool
	changes               []Change
}

// needsRewrite reports whether a service must be sent again although it has not changed.
func (w *world) needsRewrite(h *holdings, k key, c *claim) bool {
	return w.progressOf(k).generation < h.generation && c.entry.Service.Token == ""
}

// converge returns the write that makes h hold what c was admitted as, or nil.
func (w *world) converge(p *plan, h *holdings, c *claim, now time.Time, rewrite bool) *write {
	k := keyOf(c.entry.Service.ID)
	progress := w.progressOf(k)
	// mayDrop applies "unknown is not empty" to the parts of a service.
	mayDrop := func() bool {
		counts, at := c.source.withdrawalCounts(k, now)
		p.wakeAt(at)
		return counts
	}

	out := &write{Action: Action{Op: OpUpdate, ID: c.entry.Service.ID, Provider: h.Name}, declared: c.declared}
	if h.services[k] == nil {
		out.Op = OpRegister
	}
	d := draft{rewrite: rewrite}
	for i, t := range c.judged.targets {
		have := h.services[keyOf(t.service.ID)]
		read := t.service.Ref()
		if have != nil {
			read = have.service.Ref()
			read.Token = t.service.Token
		}
		out.reads = append(out.reads, read)

		var path string
		if i > 0 {
			path = "/connect/sidecar_service"
		}
		if have != nil && (have.service.ID != t.service.ID || !sameScope(t.service, have.service)) {
			d.replaced = append(d.replaced, call{verb: deregisterService, ref: read})
			d.changes = append(d.changes, change(path+"/id", have.service.ID, t.service.ID))
			have = nil
		}
		service := d.compareService(path, t, have)
		service.Checks = w.initialStatuses(h, service, c.entry.Health, progress.reaped)
		d.compareChecks(path, h, &service, have)
		d.dropStaleChecks(path, h, service, have, func(id string) bool { return declaresCheck(c.entry.Service, id) || mayDrop() })
		d.services = append(d.services, service)
	}
	if old := h.services[k+sidecarSuffix]; len(d.services) == 1 && h.ours(old) && old.marks.Sidecar && mayDrop() {
		ref := old.service.Ref()
		ref.Token = c.entry.Service.Token
		d.after = append(d.after, call{verb: deregisterService, ref: ref})
		d.changes = append(d.changes, change("/connect/sidecar_service", old.service.ID, ""))
	}

	if out.calls = d.calls(); len(out.calls) == 0 {
		return nil
	}
	if out.Op == OpUpdate {
		out.Changes = d.changes
	}
	out.registers, out.generation = d.rewrite, h.generation
	out.Drift = progress.synced == c.judged && !rewrite && len(d.after) == 0
	return out
}

func (d *draft) calls() []call {
	if !d.rewrite {
		return slices.Concat(d.before, d.checks, d.after)
	}
	// Checks are sent along even if unchanged: those left out keep the old name and tags.
	service := d.services[0]
	if len(d.services) > 1 {
		service = service.WithSidecar(&d.services[1])
	}
	register := []call{{verb: registerService, ref: service.Ref(), service: service}}
	if len(d.replaced) > 0 {
		// Two spellings are one entry in the catalog, which goes with the old one. So register twice.
		return slices.Concat(register, d.replaced, d.before, register, d.after)
	}
	return slices.Concat(d.before, register, d.after)
}

func (d *draft) compareService(path string, t target, held *instance) Service {
	if held == nil {
		d.rewrite = true
		if path != "" {
			d.changes = append(d.changes, change(path, "", t.service.ID))
		}
		return t.service
	}
	if want, have := t.comparable(held); !reflect.DeepEqual(want, have) {
		d.rewrite = true
		for _, c := range Diff(have, want) {
			c.Path = path + c.Path
			d.changes = append(d.changes, c)
		}
	}
	if t.marks.Sidecar && len(t.service.Checks) == 0 {
		for _, automatic := range automaticChecks(t.service.ID) {
			if _, ok := held.check(automatic.ID); !ok {
				d.rewrite = true
				d.changes = append(d.changes, change(checkPath(path, automatic.ID), "", "automatic check"))
			}
		}
	}
	return t.over(held)
}

// initialStatuses returns the checks of s as they should start. A reaped service
// must prove itself again; one that moves between providers keeps its health.
func (w *world) initialStatuses(h *holdings, s Service, known map[string]Health, reaped bool) []Check {
	checks := slices.Clone(s.Checks)
	_, old := w.registeredOutside(h, keyOf(s.ID))
	for i, c := range checks {
		if state, ok := old.check(c.ID); ok && state.Notes == c.Notes {
			checks[i].Status = state.Status
		}
		if reaped {
			checks[i].Status = Critical
		}
		checks[i].Status = cmp.Or(known[c.ID], checks[i].Status)
	}
	return checks
}

func (d *draft) compareChecks(path string, h *holdings, s *Service, have *instance) {
	for i := range s.Checks {
		want := &s.Checks[i]
		holder := h.services[h.checks[keyOf(want.ID)]]
		held, exists := holder.check(want.ID)
		marked, _ := markedType(held.Notes)
		heldType := cmp.Or(held.Type, marked)
		same := exists && holder == have && held.ID == want.ID && heldType == want.Type
		if same && held.Notes == want.Notes && held.Name == want.Name {
			continue
		}

		if exists && !same {
			if heldType == "" && holder == have {
				want.Status = held.Status // the type may well be the same
			}
			d.clearTheWay(h, *s, have, held.ID, *want)
		}
		d.checks = append(d.checks, call{verb: registerCheck, ref: s.Ref(), check: *want})
		edit := change(checkPath(path, want.ID), "", "")
		if edit.To = definitionOf(*want); exists { // the old definition cannot be read back
			edit.From = jsontree.Raw(string(cmp.Or(heldType, "unknown")) + " check")
		}
		d.changes = append(d.changes, edit)
	}
}

// clearTheWay deregisters a check whose ID want will take, since Consul would keep
// the old probe running. A stand-in proves first that want is accepted, and keeps
// the service from counting as healthy for want of a check.
func (d *draft) clearTheWay(h *holdings, s Service, have *instance, heldID string, want Check) {
	want.ID += standInSuffix
	if holder, taken := h.checks[keyOf(want.ID)]; have != nil && (!taken || holder == keyOf(s.ID)) && !declaresCheck(s, want.ID) {
		d.before = append(d.before, call{verb: registerCheck, ref: s.Ref(), check: want})
		d.after = append(d.after, call{verb: deregisterCheck, ref: s.Ref(), check: Check{ID: want.ID}})
	}
	d.before = append(d.before, call{verb: deregisterCheck, ref: s.Ref(), check: Check{ID: heldID}})
}

// dropStaleChecks removes our checks that s no longer has. Foreign checks and
// maintenance mode have no fingerprint, and stay.
func (d *draft) dropStaleChecks(path string, h *holdings, s Service, have *instance, mayDrop func(id string) bool) {
	if have == nil {
		return
	}
	for _, held := range have.checks {
		typ, ours := markedType(held.Notes)
		if have.marks.Sidecar && len(s.Checks) > 0 && isAutomatic(s.ID, held) {
			typ, ours = "automatic", true
		}
		if ours && !declaresCheck(s, held.ID) && h.checks[keyOf(held.ID)] == keyOf(s.ID) && mayDrop(held.ID) {
			d.after = append(d.after, call{verb: deregisterCheck, ref: s.Ref(), check: Check{ID: held.ID}})
			d.changes = append(d.changes, change(checkPath(path, held.ID), string(typ)+" check", ""))
		}
	}
}

// healthWrite sets our TTL checks to the statuses that their source knows, or is nil.
func healthWrite(h *holdings, k key, c *claim) *write {
	in := h.services[k]
	if len(c.entry.Health) == 0 || !h.usable() || !h.ours(in) || in.marks.Source != c.source.Name {
		return nil
	}
	ref := in.service.Ref()
	ref.Token = c.entry.Service.Token
	out := &write{Action: Action{Op: OpUpdate, ID: ref.ID, Provider: h.Name}, reads: []Ref{ref}}
	for _, held := range in.checks {
		typ, _ := markedType(held.Notes)
		if want := c.entry.Health[held.ID]; typ == CheckTTL && want != "" && want != held.Status {
			out.calls = append(out.calls, call{verb: heartbeat, ref: ref, check: Check{ID: held.ID, Status: want}})
			out.Changes = append(out.Changes, change(checkPath("", held.ID)+"/status", string(held.Status), string(want)))
		}
	}
	if len(out.calls) == 0 {
		return nil
	}
	return out
}

// automaticChecks are the checks that Consul gives a sidecar that has none.
func automaticChecks(sidecarID string) []Check {
	return []Check{
		{ID: "service:" + sidecarID + ":1", Type: CheckTCP, Name: "Connect Sidecar Listening"},
		{ID: "service:" + sidecarID + ":2", Type: CheckAlias, Name: "Connect Sidecar Aliasing " + sidecarID[:len(sidecarID)-len(sidecarSuffix)]},
	}
}

func isAutomatic(sidecarID string, held CheckState) bool {
	return slices.ContainsFunc(automaticChecks(sidecarID), func(c Check) bool { return c.ID == held.ID && c.Name == held.Name })
}

// definitionOf shows a check without what names or marks it.
func definitionOf(c Check) json.RawMessage {
	tree := jsontree.Of(Service{Checks: []Check{c}}.Redacted().Checks[0])
	for _, name := range []string{"id", "name", "notes"} {
		delete(tree, name)
	}
	return jsontree.Raw(tree)
}

func checkPath(prefix, id string) string { return jsontree.Pointer(prefix+"/checks", id) }

// change describes an edit in words; an empty word means absent.
func change(path, from, to string) Change {
	text := func(s string) json.RawMessage {
		if s == "" {
			return json.RawMessage("null")
		}
		return jsontree.Raw(s)
	}
	return Change{Path: path, From: text(from), To: text(to)}
}
