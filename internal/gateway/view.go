package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// The agent's local reads show what was submitted, or a client that compares them
// with its own wishes would register again for ever. No hook runs here, and each
// view is built from the caller's own answer, so that ACLs apply.

// resubmitKey is meta in the view only. A client that syncs sees a difference and submits again.
const resubmitKey = marks.Prefix + "resubmit"

// rawObject is an object whose members stay encoded unless they are replaced.
type rawObject map[string]json.RawMessage

func (o rawObject) set(name string, value any) { o[name], _ = json.Marshal(value) }

func parseRaw(data []byte) rawObject {
	o := rawObject{}
	_ = json.Unmarshal(data, &o) // it is from the agent, or absent
	return o
}

// editBody passes a read through, and lets edit change an answer with status 200.
func (c *call) editBody(edit func(rawObject) error) error {
	return c.pass(func(resp *http.Response) error {
		if resp.StatusCode != http.StatusOK {
			return nil
		}
		var answer rawObject
		err := json.NewDecoder(resp.Body).Decode(&answer)
		_ = resp.Body.Close()
		if err == nil {
			err = edit(answer)
		}
		if err != nil {
			return err
		}
		data, err := json.Marshal(answer)
		resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
		resp.Header.Set("Content-Length", strconv.Itoa(len(data)))
		return err
	})
}

// readable returns those of the records that pass a test and that the caller may read.
func (c *call) readable(test func(*record) bool) ([]*record, error) {
	chosen := slices.DeleteFunc(c.records.all(), func(r *record) bool { return !test(r) })
	var names []string
	for _, r := range chosen {
		names = append(names, r.Submitted.Name)
	}
	allowed, err := c.permitted("read", names...)
	return slices.DeleteFunc(chosen, func(r *record) bool { return !allowed[r.Submitted.Name] }), err
}

// unfiltered is false when Consul applies a filter, which the gateway cannot do for what it adds.
func (c *call) unfiltered() bool { return c.r.URL.Query().Get("filter") == "" }

func (c *call) viewServices() error {
	return c.editBody(func(services rawObject) error {
		for id, data := range services {
			if r, submitted, admitted := c.versionsOf(id); r != nil && admitted.Name != "" {
				services.set(id, r.overlay(parseRaw(data), submitted, admitted))
			}
		}
		hidden, err := c.readable(func(r *record) bool {
			lacksSidecar := r.Submitted.Sidecar() != nil && r.Admitted.Sidecar() == nil && services[r.Submitted.ID] != nil
			return (r.isHeld() || lacksSidecar) && c.unfiltered()
		})
		for _, r := range hidden {
			for _, in := range r.Submitted.Instances() {
				if s := in.Service; services[s.ID] == nil {
					services.set(s.ID, r.overlay(blankEntry(s.ID), s, core.Service{}))
				}
			}
		}
		return err
	})
}

func (c *call) viewService() error {
	// Answering a blocking query at once would make it spin.
	if r, submitted, admitted := c.versionsOf(c.id); r != nil && admitted.Name == "" && !c.r.URL.Query().Has("hash") {
		if allowed, err := c.permitted("read", r.Submitted.Name); err != nil {
			return err
		} else if allowed[r.Submitted.Name] {
			return c.reply(r.overlay(blankEntry(submitted.ID), submitted, admitted))
		}
	}
	return c.editBody(func(service rawObject) error {
		if r, submitted, admitted := c.versionsOf(c.id); r != nil && admitted.Name != "" { // as it is after the wait
			r.overlay(service, submitted, admitted)
		}
		return nil
	})
}

// versionsOf finds a service or a sidecar. admitted is zero if the agent was not given it.
func (c *call) versionsOf(id string) (_ *record, submitted, admitted core.Service) {
	if r := c.records.get(id); r != nil {
		return r, r.Submitted, r.Admitted
	}
	parentID, _ := model.ParentID(id)
	if r := c.records.get(parentID); r != nil && r.Submitted.Sidecar() != nil {
		return r, *r.Submitted.Sidecar(), *cmp.Or(r.Admitted.Sidecar(), &core.Service{})
	}
	return nil, submitted, admitted
}

// blankEntry is how the agent would list a service that has nothing but an ID.
func blankEntry(id string) rawObject {
	return parseRaw(jsontree.Raw(consulwire.ListService(core.Service{ID: id})))
}

// overlay restores the fields that hooks changed. The others stay as the agent
// has them, with its defaults and with tags set under tag override.
func (r *record) overlay(entry rawObject, submitted, admitted core.Service) rawObject {
	var meta map[string]string
	_ = json.Unmarshal(entry["Meta"], &meta)
	if source := meta[core.MetaSource]; source != "" && source != core.GatewaySource {
		return entry // an engine has the ID now
	}
	bare := func(s core.Service) object {
		s.Checks = nil
		return consulwire.ServiceBody(s.WithSidecar(nil))
	}
	was, is := bare(submitted), bare(admitted)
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
	if submitted.Address != admitted.Address || submitted.Port != admitted.Port {
		delete(entry, "TaggedAddresses")
		if was["TaggedAddresses"] != nil { // the agent's own follow the address
			entry.set("TaggedAddresses", was["TaggedAddresses"])
		}
	}
	meta = map[string]string{}
	maps.Copy(meta, submitted.Meta)
	if r.nudge || r.Recovered {
		meta[resubmitKey] = "true"
	}
	entry.set("Meta", meta)
	return entry
}

func (c *call) viewChecks() error {
	return c.editBody(func(checks rawObject) error {
		for _, r := range c.records.all() {
			if r.isHeld() || r.State == admitted && r.Submitted.Sidecar() == nil && r.Submitted.Name == r.Admitted.Name &&
				slices.Equal(r.Submitted.Tags, r.Admitted.Tags) && jsontree.Equal(r.Submitted.Checks, r.Admitted.Checks) {
				continue
			}
			for _, in := range r.Submitted.Instances() {
				restoreChecks(checks, in.Service)
			}
		}
		withLocal, err := c.readable(func(r *record) bool { return (r.State != admitted || len(r.Dropped) > 0) && c.unfiltered() })
		for _, r := range withLocal {
			for _, in := range r.Submitted.Instances() {
				for _, check := range in.Service.Checks {
					if checks[check.ID] == nil && r.isLocal(check.ID) {
						checks.set(check.ID, r.localCheck(in.Service, check, c.Host.Environment().Node.Name))
					}
				}
			}
		}
		return err
	})
}

func restoreChecks(checks rawObject, s core.Service) {
	for _, check := range s.Checks {
		var serviceID string
		entry := parseRaw(checks[check.ID])
		if json.Unmarshal(entry["ServiceID"], &serviceID) != nil || serviceID != s.ID {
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

// localCheck shows a check that the agent does not have. A dropped one passes.
// A held one has another name and the status "maintenance": Nomad then fails the
// deployment, which goes by name, and does not restart the task, which goes by status.
func (r *record) localCheck(s core.Service, check core.Check, node string) object {
	state := core.CheckState{
		ID: check.ID, Name: cmp.Or(check.Name, "Service '"+s.Name+"' check"), ServiceID: s.ID, Type: check.Type, Notes: check.Notes,
		Status: core.Passing, Output: "dropped by registrar, and never run: " + r.Dropped[check.ID],
	}
	if r.Dropped[check.ID] == "" {
		state.Name, state.Status, state.Output = state.Name+" (held by registrar)", "maintenance", r.Reason
	}
	return consulwire.ListCheck(node, s, state)
}
