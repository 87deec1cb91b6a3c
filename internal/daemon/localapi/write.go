package localapi

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

func (a *api) addUpdates() {
	for verb, status := range map[string]model.Health{"pass": model.Passing, "warn": model.Warning, "fail": model.Critical} {
		a.write("check/"+verb+"/{id...}", func(r *http.Request) error {
			return a.Heartbeat(r.Context(), model.Ref{}, r.PathValue("id"), status, r.URL.Query().Get("note"))
		})
	}
	a.write("check/update/{id...}", func(r *http.Request) error {
		update, err := decode[struct{ Status, Output string }](r, "update")
		if err != nil {
			return err
		}
		return a.Heartbeat(r.Context(), model.Ref{}, r.PathValue("id"), model.Health(update.Status), update.Output)
	})
	for pattern, needsID := range map[string]bool{"maintenance": false, "service/maintenance/{id...}": true} {
		a.write(pattern, func(r *http.Request) error {
			enable, err := strconv.ParseBool(r.URL.Query().Get("enable"))
			if err != nil || needsID && r.PathValue("id") == "" {
				return fmt.Errorf("%w: maintenance needs enable=true or enable=false, and for a service its ID", model.ErrRefused)
			}
			return a.SetMaintenance(r.PathValue("id"), enable, r.URL.Query().Get("reason"))
		})
	}
}

func (a *api) addRegistration() {
	a.write("service/register", a.register)
	a.write("check/register", func(r *http.Request) error {
		body, err := decode[consulwire.CheckRegistration](r, "check")
		if err != nil {
			return err
		}
		if body.Namespace != "" || body.Partition != "" {
			return fmt.Errorf("%w: the built-in catalog has no namespaces or partitions", model.ErrRefused)
		}
		return a.RegisterCheck(r.Context(), model.Ref{ID: body.ServiceID}, body.Check)
	})
	a.write("service/deregister/{id...}", func(r *http.Request) error { return a.Deregister(r.Context(), model.Ref{ID: r.PathValue("id")}) })
	a.write("check/deregister/{id...}", func(r *http.Request) error { return a.DeregisterCheck(r.Context(), model.Ref{}, r.PathValue("id")) })
	// One token opens everything, and it has been checked.
	a.mux.HandleFunc("POST /v1/internal/acl/authorize", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "ACL support disabled", http.StatusUnauthorized)
	})
}

func (a *api) register(r *http.Request) error {
	s, err := decode[model.Service](r, "service")
	if err != nil {
		return err
	}
	if consulwire.ReplacesChecks(r.URL.Query()) {
		return a.Replace(s)
	}
	return a.Register(r.Context(), s)
}

// decode refuses unknown fields, as an agent does. It lets a check name its type, which follows from its other fields.
func decode[T any](r *http.Request, what string) (value T, err error) {
	data, readErr := io.ReadAll(r.Body)
	body, parseErr := consulwire.ParseBody(data, consulwire.AnyNesting)
	if err := cmp.Or(readErr, parseErr); err != nil {
		return value, fmt.Errorf("%w: %w", model.ErrRefused, err)
	}
	value, extras, err := consulwire.Decode[T](body, what)
	if err != nil {
		return value, fmt.Errorf("%w: %w", model.ErrRefused, err)
	}
	for _, e := range extras {
		if consulwire.Fold(e.Name) != "type" {
			return value, fmt.Errorf("%w: unknown field %q", model.ErrRefused, e.Name)
		}
	}
	return value, nil
}
