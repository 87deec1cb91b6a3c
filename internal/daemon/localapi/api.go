// Package localapi serves the built-in catalog with the part of Consul's HTTP API that consumers use.
package localapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/provider/local"
)

const (
	// NodeAddress is where a service without an address is.
	NodeAddress          = "127.0.0.1"
	defaultWait, maxWait = 5 * time.Minute, 10 * time.Minute
	maxBodyBytes         = 4 << 20
)

type object = map[string]any

type api struct {
	*local.Catalog
	node model.Node
	mux  *http.ServeMux
}

// Handler serves a catalog, to callers with the token if there is one. Only the
// handler behind the gateway registers, so that nothing gets in unjudged.
func Handler(catalog *local.Catalog, token func() model.Secret, behindGateway bool) http.Handler {
	env, _ := catalog.Environment(context.Background())
	a := &api{Catalog: catalog, node: env.Node, mux: http.NewServeMux()}
	a.addReads()
	a.addUpdates()
	if behindGateway {
		a.addRegistration()
	}
	a.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "registrar's built-in catalog does not implement "+r.Method+" "+r.URL.Path+"; services are registered through its gateway", http.StatusNotImplemented)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		given := cmp.Or(query.Get("token"), r.Header.Get("X-Consul-Token"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		other := func(name, own string) bool { return cmp.Or(query.Get(name), own) != own }
		switch {
		case !credential.Accepts(token(), given):
			http.Error(w, "Permission denied", http.StatusForbidden)
		case query.Get("filter")+query.Get("node-meta")+query.Get("peer") != "", other("ns", "default"), other("partition", "default"),
			other("dc", a.node.Datacenter), other("datacenter", a.node.Datacenter):
			http.Error(w, "registrar's built-in catalog does not implement filter, node-meta, peer, or other namespaces, partitions or datacenters", http.StatusNotImplemented)
		default:
			a.mux.ServeHTTP(w, r)
		}
	})
}

// read serves a blocking query. The version is taken before the answer, so that no change is missed.
func (a *api) read(pattern string, answer func(*http.Request) (any, error)) {
	a.mux.HandleFunc("GET /v1/"+pattern, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		index, indexErr := strconv.ParseUint(cmp.Or(query.Get("index"), "0"), 10, 64)
		wait, waitErr := time.ParseDuration(cmp.Or(query.Get("wait"), "0"))
		if indexErr != nil || waitErr != nil {
			http.Error(w, "Invalid index or wait time", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), min(cmp.Or(wait, defaultWait), maxWait))
		defer cancel()
		w.Header().Set("X-Consul-Index", strconv.FormatUint(a.Wait(ctx, index), 10))
		w.Header().Set("X-Consul-Knownleader", "true")
		w.Header().Set("X-Consul-Lastcontact", "0")
		if value, err := answer(r); !failed(w, err) {
			w.Header().Set("Content-Type", "application/json")
			if coded, ok := value.(withStatus); ok {
				w.WriteHeader(coded.status)
				value = coded.value
			}
			_ = json.NewEncoder(w).Encode(value) // the client has gone
		}
	})
}

// withStatus is an answer whose status is not 200.
type withStatus struct {
	status int
	value  object
}

func (a *api) write(pattern string, change func(*http.Request) error) {
	a.mux.HandleFunc("PUT /v1/agent/"+pattern, func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		failed(w, change(r))
	})
}

func failed(w http.ResponseWriter, err error) bool {
	switch {
	case err == nil:
		return false
	case errors.Is(err, local.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
	case errors.Is(err, model.ErrRefused):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
	return true
}
