package localapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/go-viper/mapstructure/v2"

	"github.com/policy-registrar/registrar/core"
)

func (a *api) addUpdates() {
	for verb, status := range map[string]core.Health{"pass": core.Passing, "warn": core.Warning, "fail": core.Critical} {
		a.write("check/"+verb+"/{id...}", func(r *http.Request) error {
			return a.Heartbeat(r.Context(), core.Ref{}, r.PathValue("id"), status, r.URL.Query().Get("note"))
		})
	}
	a.write("check/update/{id...}", func(r *http.Request) error {
		var update struct{ Status, Output string }
		if err := decode(r, &update); err != nil {
			return err
		}
		return a.Heartbeat(r.Context(), core.Ref{}, r.PathValue("id"), core.Health(update.Status), update.Output)
	})
	for pattern, needsID := range map[string]bool{"maintenance": false, "service/maintenance/{id...}": true} {
		a.write(pattern, func(r *http.Request) error {
			enable, err := strconv.ParseBool(r.URL.Query().Get("enable"))
			if err != nil || needsID && r.PathValue("id") == "" {
				return fmt.Errorf("%w: maintenance needs enable=true or enable=false, and for a service its ID", core.ErrRefused)
			}
			return a.SetMaintenance(r.PathValue("id"), enable, r.URL.Query().Get("reason"))
		})
	}
}

func (a *api) addRegistration() {
	a.write("service/register", a.register)
	a.write("check/register", func(r *http.Request) error {
		var body struct {
			core.Check
			ServiceID string
		}
		if err := decode(r, &body); err != nil {
			return err
		}
		return a.RegisterCheck(r.Context(), core.Ref{ID: body.ServiceID}, body.Check)
	})
	a.write("service/deregister/{id...}", func(r *http.Request) error { return a.Deregister(r.Context(), core.Ref{ID: r.PathValue("id")}) })
	a.write("check/deregister/{id...}", func(r *http.Request) error { return a.DeregisterCheck(r.Context(), core.Ref{}, r.PathValue("id")) })
	// One token opens everything, and it has been checked.
	a.mux.HandleFunc("POST /v1/internal/acl/authorize", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "ACL support disabled", http.StatusUnauthorized)
	})
}

func (a *api) register(r *http.Request) error {
	var s core.Service
	if err := decode(r, &s); err != nil {
		return err
	}
	const replace = "replace-existing-checks"
	if query := r.URL.Query(); query.Has(replace) && slices.Contains([]string{"", "true"}, query.Get(replace)) {
		return a.Replace(s)
	}
	return a.Register(r.Context(), s)
}

// decode goes by Go field names, which in the model are those of Consul's API but for two.
func decode[T any](r *http.Request, into *T) error {
	var body object
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{
		Result: into, ErrorUnused: true, Squash: true,
		MatchName: func(key, field string) bool {
			return strings.EqualFold(key, field) || key == "CheckID" && field == "ID" || key == "ScriptArgs" && field == "Args"
		},
	})
	if err == nil {
		err = json.NewDecoder(r.Body).Decode(&body)
	}
	if err == nil {
		err = decoder.Decode(body)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", core.ErrRefused, err)
	}
	return nil
}
