package consulwire

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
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

// DecodeCatalogService reads the service in a write to the catalog, from a [Node.Tree].
func DecodeCatalogService(tree any) (model.Service, []Extra, error) {
	o, err := Respell(tree, "Service", "Service", "Name", "Check", "Checks")
	if err != nil || o["Name"] != nil || o["Check"] != nil || o["Checks"] != nil {
		return model.Service{}, nil, cmp.Or(err, errors.New(`in the catalog a service's name is "Service", and its checks stand beside it`))
	}
	rename(o, "Service", "Name")
	body, err := ParseBody(jsontree.Raw(o), AnyNesting)
	if err != nil {
		return model.Service{}, nil, err
	}
	return DecodeService(body)
}

// Respell gives some members of an object their usual names, and drops them if they
// are null. It changes the object in place. Messages call it what.
func Respell(tree any, what string, names ...string) (Object, error) {
	o, ok := tree.(Object)
	if !ok {
		return nil, fmt.Errorf("%s must be an object", what)
	}
	for _, name := range names {
		keys := slices.DeleteFunc(slices.Sorted(maps.Keys(o)), func(key string) bool { return Fold(key) != Fold(name) })
		if len(keys) > 1 {
			return nil, fmt.Errorf("%q and %q are the same key", keys[0], keys[1])
		}
		if len(keys) == 1 {
			rename(o, keys[0], name)
		}
		if o[name] == nil {
			delete(o, name)
		}
	}
	return o, nil
}

// ReplaceChecks is the parameter of service/register that removes the checks that its body lacks.
const ReplaceChecks = "replace-existing-checks"

// ReplacesChecks reports whether a query turns [ReplaceChecks] on.
func ReplacesChecks(query url.Values) bool {
	return query.Has(ReplaceChecks) && slices.Contains([]string{"", "true"}, query.Get(ReplaceChecks))
}
