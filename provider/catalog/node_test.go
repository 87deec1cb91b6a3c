package catalog_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestANameIsNotTakenForTheStartOfANodesID(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.register(api.CatalogRegistration{ID: "dbdbdbdb-0000-0000-0000-000000000001", Node: "other", Address: "192.0.2.9"})
	var entries []model.Entry
	for _, node := range []string{"00a", "db1"} { // the agent's ID starts with 00
		e := entry(node, "db", idle("alive"))
		e.Service.TaggedAddresses = map[string]model.TaggedAddress{"wan": {Address: "192.0.2.2", Port: 80}}
		entries = append(entries, e)
	}
	l.converge("register /00a/db\nregister /db1/db", entries...)
	for node, want := range map[string]bool{"00a": true, "db1": true, "lab": false, "other": false} {
		if n := l.node(node); n.Node.Node != node || (n.Services["db"] != nil) != want {
			t.Errorf("node %s is %+v, with %v", node, n.Node, n.Services)
		}
	}
}

func TestNodeNamesThatMeanSomethingInAURL(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	for _, foreign := range []string{"/x", "tab\t"} {
		l.register(api.CatalogRegistration{Node: foreign, Address: "192.0.2.9", Service: &api.AgentService{Service: "foreign"}})
	}
	for _, node := range []string{"cache/one", "cache/", "a b?c=%2f#d"} {
		l.converge("register /"+node+"/db", entry(node, "db", idle("alive")))
		l.converge("deregister /" + node + "/db")
	}
	testenv.WantText(t, l.apply(entry("a/../b", "db")), "failing ", "Consul's clients could not read it")
}

func TestAServiceWithoutAPortNeedsNoAddress(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	function := entry("lambdas", "resize")
	function.Node.Address, function.Service.Port = "", 0
	l.converge("register /lambdas/resize", function)
}

// playLocality has an older agent keep the locality of a node as Consul 1.16 does: catalog/register
// sets it, and a transaction's operation on the node erases it. The result says whether the node has it.
func (l *lab) playLocality(node, locality string) *atomic.Bool {
	has := &atomic.Bool{}
	has.Store(true)
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		body, _ := io.ReadAll(r.Body)
		var registration map[string]json.RawMessage
		if strings.HasSuffix(r.URL.Path, "catalog/register") && json.Unmarshal(body, &registration) == nil && registration["SkipNodeUpdate"] == nil {
			has.Store(string(registration["Locality"]) == locality)
			delete(registration, "Locality")
			body, _ = json.Marshal(registration)
		} else if bytes.Contains(body, []byte(`{"Node":{"Node":{`)) {
			has.Store(false)
		}
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		r.Header.Del("Accept-Encoding")
		answer := httptest.NewRecorder()
		agent.ServeHTTP(answer, r)
		var compact bytes.Buffer
		_ = json.Compact(&compact, answer.Body.Bytes())
		text, name := compact.String(), `"Node":"`+node+`",`
		if has.Load() && strings.HasPrefix(r.URL.Path, "/v1/catalog/node") {
			text = strings.ReplaceAll(text, name, name+`"Locality":`+locality+",")
		}
		w.Header().Set("X-Consul-Index", answer.Header().Get("X-Consul-Index"))
		w.WriteHeader(answer.Code)
		_, _ = io.WriteString(w, text)
	})
	return has
}

func TestANodeKeepsItsLocality(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	const id, locality = "40e4a748-2192-161a-0510-9bf59fe950b5", `{"Region":"eu","Zone":"a"}`
	body := map[string]any{"ID": id, "Node": "n", "Address": "192.0.2.1", "NodeMeta": map[string]string{"rack": "1"}, "TaggedAddresses": map[string]string{"wan": "192.0.2.8"}}
	hasLocality := func() bool { return l.node("n").Node.Locality != nil }
	if l.agent.Played == nil && l.agent.Since("1.16") {
		body["Locality"] = json.RawMessage(locality)
	} else {
		hasLocality = l.playLocality("n", locality).Load
	}
	_, err := l.agent.Raw().Write("/v1/catalog/register", body, nil, nil)
	testenv.Must(t, err)

	db := entry("n", "db", idle("alive"))
	db.Node.Meta = map[string]string{"tier": "gold"}
	l.converge("register /n/db", db)
	db.Node.Address = "192.0.2.2"
	l.converge("update /n/db", db)
	if n := l.node("n").Node; !hasLocality() || n.ID != id || n.Address != "192.0.2.2" || n.Meta["rack"]+n.Meta["tier"] != "1gold" || n.TaggedAddresses["wan"] != "192.0.2.8" {
		t.Errorf("the node is %+v; it has its locality: %t", n, hasLocality())
	}
}
