package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// maxTransactionBytes is above anything that Consul takes: a transaction may be mostly KV values.
const maxTransactionBytes = 16 << 20

// In the catalog a check is a status that nothing runs, so hooks see a stand-in for it.

func (c *call) registerInCatalog() error {
	value, err := c.body(c.Limits.Bytes)
	if err != nil {
		return err
	}
	body, err := consulwire.Respell(value.Tree(), "the body", "Node", "Service", "Check", "Checks")
	if err != nil {
		return badRequest(err)
	}
	list, _ := body["Checks"].([]any)
	var batch catalogBatch
	batch.add(body["Node"], body, append(slices.Clip(list), body["Check"])...)
	return c.forwardBatch(batch, body)
}

func (c *call) transaction() error {
	value, err := c.body(maxTransactionBytes)
	if err != nil {
		return err
	}
	operations, ok := value.Tree().([]any)
	if !ok {
		return badRequest(errors.New("the body must be a list of operations"))
	}
	var batch catalogBatch
	for _, item := range operations {
		operation, err := consulwire.Respell(item, "an operation", "KV", "Node", "Session", "Service", "Check")
		for _, kind := range slices.Sorted(maps.Keys(operation)) {
			err = cmp.Or(err, batch.addOperation(kind, operation[kind]))
		}
		if err != nil {
			return badRequest(err)
		}
	}
	return c.forwardBatch(batch, operations)
}

// catalogBatch is the services and checks that one request writes.
type catalogBatch struct {
	services []catalogService
	// checks go by node and service ID. One without its service only sets a status, and is not judged.
	checks map[[2]string][]core.Check
	errs   []error
}

// catalogService is an object that has a member "Service".
type catalogService struct {
	node   string
	parent object
}

func (b *catalogBatch) addOperation(kind string, value any) error {
	if slices.Contains([]string{"KV", "Node", "Session"}, kind) {
		return nil
	} else if kind != "Service" && kind != "Check" {
		return fmt.Errorf("an operation on %q cannot be judged", kind)
	}
	operation, err := consulwire.Respell(value, kind, "Verb", "Node", kind)
	if verb, _ := operation["Verb"].(string); err != nil || slices.Contains([]string{"get", "delete", "delete-cas"}, verb) {
		return err
	}
	if kind == "Service" {
		b.add(operation["Node"], operation)
	} else {
		b.add(nil, nil, operation["Check"])
	}
	return nil
}

func (b *catalogBatch) add(node any, parent object, checks ...any) {
	nodeName, _ := node.(string)
	if parent["Service"] != nil {
		b.services = append(b.services, catalogService{nodeName, parent})
	}
	for _, value := range checks {
		if _, isObject := value.(object); !isObject {
			continue // it is absent, or the agent will refuse it
		}
		check, err := consulwire.Respell(value, "a check", "Node", "CheckID", "Name", "ServiceID")
		b.errs = append(b.errs, err)
		text := func(name string) string {
			s, _ := check[name].(string)
			return s
		}
		if key := [2]string{cmp.Or(nodeName, text("Node")), text("ServiceID")}; key[1] != "" {
			if b.checks == nil {
				b.checks = map[[2]string][]core.Check{}
			}
			b.checks[key] = append(b.checks[key], ledger.StandIn(cmp.Or(text("CheckID"), text("Name")), text("Name")))
		}
	}
}

// forwardBatch admits or refuses a request as a whole.
func (c *call) forwardBatch(batch catalogBatch, body any) error {
	if err := badRequest(errors.Join(batch.errs...)); err != nil {
		return err
	}
	for _, s := range batch.services {
		if err := c.admitInCatalog(s, batch.checks); err != nil {
			return err
		}
	}
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	proxy.SetBody(c.r, data)
	return c.pass(nil)
}

func (c *call) admitInCatalog(s catalogService, checks map[[2]string][]core.Check) error {
	decoded, extras, err := consulwire.DecodeCatalogService(s.parent["Service"])
	if err := cmp.Or(err, refuseStandIns(decoded.AllChecks()...)); err != nil {
		return badRequest(err)
	}
	decoded = asSubmission(decoded)
	if decoded.Kind == "" && decoded.Proxy != nil && jsontree.Equal(*decoded.Proxy, core.Proxy{}) {
		decoded.Proxy = nil // as a client that read it from the catalog sends it back
	}
	if decoded.Weights != nil && *decoded.Weights == (core.Weights{}) {
		decoded.Weights = nil
	}
	if err := c.guardCatalogID(s.node, decoded.ID); err != nil {
		return err
	}

	// Marks in the catalog come from the agent; a client that sends them back keeps them.
	submitted := decoded
	submitted.Meta = decoded.AsSubmitted().Meta
	submitted.Checks = checks[[2]string{s.node, decoded.ID}]
	if len(submitted.Checks) == 0 {
		if submitted.Checks, err = c.checksInCatalog(s.node, decoded.ID); err != nil {
			return err
		}
	}
	attributes := c.caller()
	attributes["catalog_node"] = s.node
	if err := c.learnNode(); err != nil {
		return err
	}
	d, err := c.judge(c.request(submitted, attributes))
	if err != nil {
		return err
	}
	o := decide(submitted, d, nil)
	if o.Cause == admit.None && len(d.Service.Checks) != len(submitted.Checks) {
		o.Cause, o.Reason = admit.Denied, "refused: hooks would add or drop a check, which cannot be done in the catalog"
	}
	if o.Cause != admit.None {
		c.Log.Warn("catalog registration refused", "id", d.ID, "node", s.node, "caller", d.Origin, "reason", o.Reason)
		return cmp.Or(c.mayWrite(submitted.Name), refuse(answers[o.Cause].status, "service %q %s", submitted.Name, o.Reason))
	}

	result := d.Service
	result.Checks, result.Meta = nil, map[string]string{}
	maps.Copy(result.Meta, d.Service.Meta)
	for name, value := range decoded.Meta {
		if _, submittedToo := submitted.Meta[name]; !submittedToo {
			result.Meta[name] = value
		}
	}
	s.parent["Service"] = consulwire.CatalogBody(result, extras...)
	return nil
}

// checksInCatalog returns the checks that a service keeps when it is written without any.
func (c *call) checksInCatalog(node, serviceID string) (checks []core.Check, err error) {
	answer, err := c.send(http.MethodGet, "/v1/health/node/"+node, nil)
	var listed []consulwire.ListedCheck
	if err == nil {
		err = json.Unmarshal(answer, &listed)
	}
	for _, check := range listed {
		if check.ServiceID == serviceID && !isMaintenance(check.CheckID) {
			checks = append(checks, ledger.StandIn(check.CheckID, check.Name))
		}
	}
	return checks, err
}
