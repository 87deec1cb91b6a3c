package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/internal/gateway/view"
)

func (c *call) viewServices() error {
	if c.r.URL.Query().Has(consulapi.AsRegistered) {
		return c.pass(nil)
	}
	canAdd := c.canAddToListing()
	return c.editListing("services", view.ServiceFilter, func(services view.Object) error {
		view.AskNomadFor(services, c.records, c.isProbed)
		view.Services(services, c.records)
		hidden, err := c.readable(func(r *ledger.Record) bool { return canAdd(r) && view.LacksInstance(services, r) })
		for _, r := range hidden {
			view.AddLocalServices(services, r)
		}
		return err
	})
}

func (c *call) viewService() error {
	isEntered := c.tryToEnter()
	// Answering a blocking query at once would make it spin, and a proxy would serve what hooks have not admitted.
	v, known := c.records.Find(c.scoped(c.id))
	if isEntered && known && v.IsLocal() && v.Submitted.Kind == "" && !c.r.URL.Query().Has("hash") {
		if allowed, err := c.permitted("service", "read", v.Record.Submitted.Name); err != nil {
			return err
		} else if allowed[v.Record.Submitted.Name] {
			return c.reply(view.LocalService(v))
		}
	}
	return c.editBody(func(service view.Object) error {
		view.ServiceByID(service, c.id, c.records)
		return nil
	})
}

func (c *call) viewChecks() error {
	canAdd := c.canAddToListing()
	return c.editListing("checks", view.CheckFilter, func(checks view.Object) error {
		view.Checks(checks, c.records)
		withLocal, err := c.readable(func(r *ledger.Record) bool {
			return canAdd(r) && (r.State != model.StateSynced || len(r.Dropped) > 0)
		})
		for _, r := range withLocal {
			view.AddLocalChecks(checks, r, c.Host.Environment().Node.Name)
		}
		return err
	})
}

// canAddToListing returns a test for the records that the call's listing covers. It covers one namespace.
func (c *call) canAddToListing() func(*ledger.Record) bool {
	isPossible := c.tryToEnter()
	return func(r *ledger.Record) bool { return isPossible && r.ScopedID() == c.scoped(r.Submitted.ID) }
}

// readable returns those of the agent's records that pass a test and that the caller may read.
func (c *call) readable(test func(*ledger.Record) bool) (readable []*ledger.Record, _ error) {
	byNamespace := map[string][]*ledger.Record{}
	for _, r := range c.records.All() {
		if r.Catalog == nil && test(r) {
			byNamespace[r.Submitted.Namespace] = append(byNamespace[r.Submitted.Namespace], r)
		}
	}
	for namespace, records := range byNamespace {
		var names []string
		for _, r := range records {
			names = append(names, r.Submitted.Name)
		}
		allowed, err := c.within(namespace, records[0].Submitted.Partition).permitted("service", "read", names...)
		if err != nil {
			return nil, err
		}
		readable = append(readable, slices.DeleteFunc(records, func(r *ledger.Record) bool { return !allowed[r.Submitted.Name] })...)
	}
	return readable, nil
}

// editListing is editBody for a route of the agent that takes a filter. The agent has filtered what it has, and
// not what the view shows. So the whole listing is edited, and the filter is applied to each entry that has changed.
func (c *call) editListing(route string, compile func(string) view.Filter, edit func(view.Object) error) error {
	expression := c.r.URL.Query().Get("filter")
	if expression == "" || !c.tryToEnter() {
		return c.editBody(edit)
	}
	return c.editBody(func(filtered view.Object) error {
		var whole view.Object
		if err := c.client().ReadAgent(c.ctx, route, &whole); err != nil {
			return err
		}
		shown := maps.Clone(whole)
		if err := edit(shown); err != nil {
			return err
		}
		compile(expression).Amend(filtered, whole, shown)
		return nil
	})
}

// editBody passes a read through, and lets edit change an answer with status 200.
func (c *call) editBody(edit func(view.Object) error) error {
	return c.pass(func(resp *http.Response) error {
		if resp.StatusCode != http.StatusOK {
			return nil
		}
		data, err := takeBody(resp)
		if err != nil {
			return err
		}
		var answer view.Object
		if err := json.Unmarshal(data, &answer); err != nil {
			return fmt.Errorf("the agent did not answer as Consul does: %w", err)
		}
		if err := edit(answer); err != nil {
			return err
		}
		data, err = json.Marshal(answer)
		setBody(resp, data)
		return err
	})
}

// takeBody reads and closes the body of an answer, which frees its connection.
func takeBody(resp *http.Response) ([]byte, error) {
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, fmt.Errorf("%w in full: %w", proxy.ErrNoAnswer, err)
	}
	return data, nil
}

func setBody(resp *http.Response, data []byte) {
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
	resp.Header.Set("Content-Length", strconv.Itoa(len(data)))
}

// exception is a service that Consul does not have as its client believes.
type exception struct {
	ID            string            `json:"id"`
	Namespace     string            `json:"namespace,omitempty"`
	Name          string            `json:"name"`
	State         string            `json:"state"`
	Since         time.Time         `json:"since"`
	Reason        string            `json:"reason,omitempty"`
	Outdated      string            `json:"outdated,omitempty"`
	DroppedChecks map[string]string `json:"dropped_checks,omitempty"`
}

func (c *call) listExceptions() error {
	found, err := c.readable(func(r *ledger.Record) bool {
		return r.State != model.StateSynced || len(r.Dropped) > 0 || r.Review.Outdated != ""
	})
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b *ledger.Record) int { return cmp.Compare(a.ScopedID().String(), b.ScopedID().String()) })
	services := []exception{}
	counts := map[string]int{"held": 0, "incomplete": 0, "retained": 0, "outdated": 0, "dropped_checks": 0}
	for _, r := range found {
		services = append(services, exception{r.Submitted.ID, r.ScopedID().Namespace, r.Submitted.Name, r.Label(), r.Since, r.Reason, r.Review.Outdated, r.Dropped})
		counts["dropped_checks"] += len(r.Dropped)
		if r.State != model.StateSynced {
			counts[r.Label()]++
		}
		if r.Review.Outdated != "" {
			counts["outdated"]++
		}
	}
	return c.reply(object{"counts": counts, "services": services})
}
