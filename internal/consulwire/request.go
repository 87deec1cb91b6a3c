package consulwire

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
)

// Decode reads the body of a call as the agent would. It fills in no defaults.
func Decode[T any](body *Node, what string) (value T, extras []Extra, err error) {
	result := Read(body, request, what, &value)
	for _, problem := range result.Errors {
		err = errors.Join(err, problem)
	}
	return value, result.extras, err
}

// DecodeService reads the body of service/register.
func DecodeService(body *Node) (model.Service, []Extra, error) {
	s, extras, err := Decode[model.Service](body, "service")
	if err != nil {
		return s, nil, err
	}
	// Hooks add and drop checks, so an extra must find its check by ID.
	complete := s.WithDefaults()
	for _, e := range extras {
		owner, rest := &complete, e.Path
		for len(rest) >= 2 && rest[0] == "Connect" && owner.Sidecar() != nil {
			owner, rest = owner.Sidecar(), rest[2:]
		}
		if len(rest) == 2 && rest[0] == "Checks" {
			i, _ := strconv.Atoi(rest[1])
			rest[1] = owner.Checks[i].ID
		}
	}
	return s, extras, nil
}

// DecodeCheck reads the body of check/register. Its extras are placed as in its service.
func DecodeCheck(body *Node) (CheckRegistration, []Extra, error) {
	c, extras, err := Decode[CheckRegistration](body, "check")
	if err == nil && c.Name == "" {
		err = errors.New("Missing check name")
	}
	c.ID = cmp.Or(c.ID, c.Name)
	c.Check = model.Service{Checks: []model.Check{c.Check}}.WithDefaults().Checks[0]
	for i := range extras {
		extras[i].Path = []string{"Checks", c.ID}
	}
	return c, extras, err
}

// ReplaceChecks is the parameter of service/register that removes the checks that its body lacks.
const ReplaceChecks = "replace-existing-checks"

// ReplacesChecks reports whether a query turns [ReplaceChecks] on.
func ReplacesChecks(query url.Values) bool {
	return query.Has(ReplaceChecks) && slices.Contains([]string{"", "true"}, query.Get(ReplaceChecks))
}
