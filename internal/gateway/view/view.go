// Package view edits the agent's local reads so that they show what was submitted. A client
// that compares them with its own wishes would otherwise register again for ever.
//
// No hook runs here. Each view is built from the caller's own answer, so that ACLs apply.
package view

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// ResubmitKey is meta in the view only. A client that syncs sees a difference and submits again.
const ResubmitKey = marks.Prefix + "resubmit"

// Object is a JSON object whose members stay encoded unless they are replaced.
type Object map[string]json.RawMessage

func (o Object) set(name string, value any) { o[name], _ = json.Marshal(value) }

// text is empty for a member that is absent, or no string.
func (o Object) text(name string) (text string) {
	_ = json.Unmarshal(o[name], &text)
	return text
}

func parse(data []byte) Object {
	o := Object{}
	_ = json.Unmarshal(data, &o) // it is from the agent, or absent
	return o
}

// Services edits the answer to agent/services.
func Services(services Object, records *ledger.Ledger) {
	for id, data := range services {
		if entry := parse(data); Service(entry, id, records) {
			services.set(id, entry)
		}
	}
}

// AskNomadFor has Nomad register again those of its services that are from before the gateway, and that are wanted.
// Only a submission can be probed, and a job may run for months without one.
func AskNomadFor(services Object, records *ledger.Ledger, isWanted func(name string) bool) {
	for id, data := range services {
		if !strings.HasPrefix(id, "_nomad-task-") {
			continue
		}
		entry, meta := parse(data), map[string]string{}
		_ = json.Unmarshal(entry["Meta"], &meta)
		_, isKnown := records.Find(model.NewScopedID(entry.text("Namespace"), id))
		if !isKnown && entry.text("Kind") == "" && meta[model.MetaSource] == "" && isWanted(entry.text("Service")) {
			asking := map[string]string{ResubmitKey: "true"}
			maps.Copy(asking, meta)
			entry.set("Meta", asking)
			services.set(id, entry)
		}
	}
}

// Service edits one service that the agent lists, and reports whether it was the gateway's.
func Service(entry Object, id string, records *ledger.Ledger) bool {
	var meta map[string]string
	_ = json.Unmarshal(entry["Meta"], &meta)
	source := meta[model.MetaSource]
	switch v, known := records.Find(model.NewScopedID(entry.text("Namespace"), id)); {
	case source != "" && source != model.GatewaySource:
		return false
	case known && !v.IsLocal():
		overlay(entry, v)
		return true
	}
	// The record follows the agent's write and precedes its removal, so it may be missing just now.
	if source != "" {
		maps.DeleteFunc(meta, func(name, _ string) bool { return marks.IsKey(name) })
		entry.set("Meta", meta)
	}
	return source != ""
}

// labels are the fields of a service from which no proxy takes its configuration.
var labels = []string{"Tags", "Meta", "Weights", "EnableTagOverride"}

// ServiceByID edits the answer to agent/service/ID. Proxies configure themselves from that route, so
// a proxy keeps what the agent has, which is what hooks admitted with the central defaults, but for its labels.
func ServiceByID(entry Object, id string, records *ledger.Ledger) {
	if entry.text("Kind") == "" {
		Service(entry, id, records)
		return
	}
	submitted := maps.Clone(entry)
	Service(submitted, id, records)
	for _, name := range labels {
		if submitted[name] != nil {
			entry[name] = submitted[name]
		}
	}
}

// LacksInstance reports whether a listing should show a service or a sidecar of r that the agent does not have.
func LacksInstance(services Object, r *ledger.Record) bool {
	return r.IsHeld() || r.Submitted.Sidecar() != nil && r.Admitted.Sidecar() == nil && services[r.Submitted.ID] != nil
}

// AddLocalServices adds those of a record's instances that the listing lacks.
func AddLocalServices(services Object, r *ledger.Record) {
	for _, in := range r.Submitted.Instances() {
		if services[in.Service.ID] == nil {
			services.set(in.Service.ID, LocalService(ledger.Versions{Record: r, Submitted: in.Service}))
		}
	}
}

// LocalService is how the agent would list a service that it was not given.
func LocalService(v ledger.Versions) Object {
	entry := blankEntry(v.Submitted.ID)
	overlay(entry, v)
	return entry
}

func blankEntry(id string) Object {
	return parse(jsontree.Raw(consulwire.ListService(model.Service{ID: id})))
}

// overlay restores the fields that hooks changed. The others stay as the agent
// has them, with its defaults and with tags set under tag override.
func overlay(entry Object, v ledger.Versions) {
	bare := func(s model.Service) consulwire.Object {
		s.Checks = nil
		return consulwire.ServiceBody(s.WithSidecar(nil))
	}
	submitted := v.Submitted
	was, is := bare(submitted), bare(v.Admitted)
	for _, name := range slices.Concat(slices.Collect(maps.Keys(was)), slices.Collect(maps.Keys(is))) {
		switch {
		case jsontree.Equal(was[name], is[name]), name == "Meta", name == "Port" && submitted.Port == 0 && submitted.Kind != "":
		case name == "Name":
			entry.set("Service", submitted.Name)
		case was[name] != nil:
			entry.set(name, was[name])
		case blankEntry(submitted.ID)[name] != nil:
			entry[name] = blankEntry(submitted.ID)[name]
		default:
			delete(entry, name)
		}
	}
	if len(submitted.Ports) > 0 { // a body has no port beside them, and a listing does
		entry.set("Port", submitted.Port)
	}
	if submitted.Address != v.Admitted.Address || submitted.Port != v.Admitted.Port {
		delete(entry, "TaggedAddresses")
		if was["TaggedAddresses"] != nil { // the agent's own follow the address
			entry.set("TaggedAddresses", was["TaggedAddresses"])
		}
	}
	meta := map[string]string{}
	maps.Copy(meta, submitted.Meta)
	if v.Record.Review.Resubmit || v.Record.Recovered {
		meta[ResubmitKey] = "true"
	}
	entry.set("Meta", meta)
}

// Checks edits the answer to agent/checks.
func Checks(checks Object, records *ledger.Ledger) {
	for _, r := range records.All() {
		if r.IsHeld() || r.Catalog != nil || r.State == model.StateSynced && r.Submitted.Sidecar() == nil &&
			r.Submitted.Name == r.Admitted.Name && slices.Equal(r.Submitted.Tags, r.Admitted.Tags) &&
			jsontree.Equal(r.Submitted.Checks, r.Admitted.Checks) {
			continue
		}
		for _, in := range r.Submitted.Instances() {
			restoreChecks(checks, in.Service)
		}
	}
}

func restoreChecks(checks Object, s model.Service) {
	for _, check := range s.Checks {
		entry := parse(checks[check.ID])
		if model.NewScopedID(entry.text("Namespace"), entry.text("ServiceID")) != s.ScopedID() {
			continue
		}
		entry.set("ServiceName", s.Name)
		entry.set("ServiceTags", s.Tags)
		if check.Name != "" {
			entry.set("Name", check.Name)
		}
		checks.set(check.ID, entry)
	}
}

// AddLocalChecks adds a record's checks that the agent does not have. A dropped one passes.
// A held one has another name and the status "maintenance": Nomad then fails the
// deployment, which goes by name, and does not restart the task, which goes by status.
func AddLocalChecks(checks Object, r *ledger.Record, node string) {
	for _, in := range r.Submitted.Instances() {
		for _, check := range in.Service.Checks {
			if checks[check.ID] != nil || !r.IsLocal(check.ID) {
				continue
			}
			state := model.CheckState{
				ID: check.ID, Name: cmp.Or(check.Name, "Service '"+in.Service.Name+"' check"), ServiceID: in.Service.ID, Type: check.Type, Notes: check.Notes,
				Status: model.Passing, Output: "dropped by registrar, and never run: " + r.Dropped[check.ID],
			}
			if r.Dropped[check.ID] == "" {
				state.Name, state.Status, state.Output = state.Name+" (held by registrar)", "maintenance", r.Reason
			}
			checks.set(check.ID, consulwire.ListCheck(node, in.Service, state))
		}
	}
}
