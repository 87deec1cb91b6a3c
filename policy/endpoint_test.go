package policy

import (
	"fmt"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// answersKeptFor returns the most answers that a phase of a hook keeps for ten instances of a service.
func answersKeptFor(t *testing.T, h hooks.Hook, service model.Service) int {
	phases := phasesOf(h)
	for i := range 10 {
		service.ID, service.Address, service.Port = fmt.Sprint("a-", i), fmt.Sprint("10.0.0.", i), 8000+i
		service.Checks = append(service.Checks, model.Check{ID: fmt.Sprint(i), TTL: "1s"})
		_, err := h.Validator.Validate(t.Context(), hooks.NewInput(model.Request{Service: service}))
		testenv.Must(t, err)
	}
	most := 0
	for _, ph := range phases {
		most = max(most, ph.memo.answers.Len())
	}
	return most
}

func TestInstancesShareAnAnswerUnlessTheirEndpointWasRead(t *testing.T) {
	const at = "\nat := $\"{input.service.address}:{input.service.port}\""
	for rules, want := range map[string]int{
		`deny contains at if lower(input.service.name) == "b"` + at:                                           1,
		`deny contains at if lower(input.service.name) == "a"` + at:                                           10,
		`deny contains "x" if input.service.port == 0`:                                                        1,
		`deny contains "x" if not input.service.port == 0`:                                                    1,
		`deny contains "x" if count(input.service.checks) > 1`:                                                10,
		`deny contains c.ttl if some c in input.service.checks`:                                               10,
		`deny contains "x" if input.service.port == 1`:                                                        10,
		`deny contains "x" if input.service.address == "10.0.0.1"`:                                            10, // only the index reads it
		`deny contains "x" if input.service.address in {"10.0.0.1", "127.0.0.1"}`:                             10,
		`deny contains "x" if startswith(input.service.address, "127.")`:                                      10,
		`deny contains "x" if glob.match("127.*", [], input.service.address)`:                                 10,
		`deny contains $"{input.service.port}" if not input.service.port == 0`:                                10,
		`deny contains "x" if count([1 | input.service.port == 0]) > 0`:                                       10,
		`deny contains "x" if { some key in ["port"]; input.service[key] == 1 }`:                              10,
		`deny contains "x" if { input.service.port == 0; object.get(input.service, "address", "") == "" }`:    10,
		`deny contains "x" if every n in [1, 2] { input.service.port != n }`:                                  10,
		"deny contains f(1)\nf(_) := \"none\" if input.service.port == 0 else := input.service.address":       10,
		"deny contains \"x\" if input.service.port == 0\nwarn contains \"y\" if input.service.port == 2":      10,
		"deny contains \"x\" if none with input.service.port as 0\nnone if input.service.port == 0":           10,
		"deny contains \"x\" if has[input.service.name]\nhas contains \"a\" if input.service.address != \"\"": 10,
	} {
		t.Run(rules, func(t *testing.T) {
			h := loadWay(t, rules)
			if got := answersKeptFor(t, h, model.Service{Name: "a"}); got != want {
				t.Errorf("it keeps %d answers, not %d", got, want)
			}
			wantAnswersAsAfresh(t, h)
		})
	}
}

func TestInstancesShareTheAnswersOfOwnershipAndRoutes(t *testing.T) {
	teams := map[string]any{"shop": map[string]any{"names": []any{"shop-*"}}}
	all, err := Load(t.Context(), Options{Policies: map[string]Config{"routes": {}, "ownership": {Params: map[string]any{"teams": teams}}}})
	testenv.Must(t, err)
	service := model.Service{Name: "shop-web", Meta: map[string]string{"team": "shop"}, Tags: []string{
		"traefik.http.routers.shop.rule=(Host(`a.example.com`) || Host(`b.example.com`)) && PathPrefix(`/api/v1`)",
		"traefik.http.routers.shop.entrypoints=web,websecure",
	}}
	for _, h := range all {
		if got := answersKeptFor(t, h, service); h.Name != onByDefault && got != 1 {
			t.Errorf("%s keeps %d answers", h.Name, got)
		}
	}
}
