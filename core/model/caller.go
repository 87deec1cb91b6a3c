package model

import (
	"cmp"
	"slices"
)

// Caller is the client behind a call to the gateway. It holds no secret, and nothing that the client could choose.
type Caller struct {
	// Listener is "default", or the name of a listener block.
	Listener string `json:"listener"`
	// Address is empty on a unix socket, where UID is set instead if the system tells it.
	Address     string             `json:"address"`
	UID         *int               `json:"uid,omitempty"`
	Certificate *CallerCertificate `json:"certificate,omitempty"`
	// Token is nil without a token, without ACLs, and unless the gateway resolves tokens.
	Token *CallerToken `json:"token,omitempty"`
}

// CallerCertificate is a client certificate that has been verified.
type CallerCertificate struct {
	// Name is the common name, or else the first DNS name.
	Name     string   `json:"name"`
	DNSNames []string `json:"dns_names"`
	URIs     []string `json:"uris"`
}

// CallerToken is what Consul says of a token.
type CallerToken struct {
	AccessorID string `json:"accessor_id"`
	// AuthMethod is empty unless the token is from a login.
	AuthMethod string `json:"auth_method"`
	// Policies are those that are attached directly, and not through a role.
	Policies []string `json:"policies"`
	Roles    []string `json:"roles"`
	// ServiceIdentities and NodeIdentities include the names that the templated policies builtin/service
	// and builtin/node are given, which grant the same.
	ServiceIdentities []string `json:"service_identities"`
	// NodeIdentities and TemplatedPolicies are nil for a caller that an earlier release has stored.
	NodeIdentities    []string          `json:"node_identities,omitzero"`
	TemplatedPolicies []TemplatedPolicy `json:"templated_policies,omitzero"`
}

// TemplatedPolicy is a policy that Consul makes from one of its templates.
type TemplatedPolicy struct {
	Template string `json:"template"`
	// Name is the template's variable, or empty if it has none.
	Name string `json:"name"`
}

// Complete gives t the form that hooks see: every list is there and sorted, and the identities include those from templates.
func (t *CallerToken) Complete() {
	t.TemplatedPolicies = append([]TemplatedPolicy{}, t.TemplatedPolicies...)
	slices.SortFunc(t.TemplatedPolicies, func(a, b TemplatedPolicy) int {
		return cmp.Or(cmp.Compare(a.Template, b.Template), cmp.Compare(a.Name, b.Name))
	})
	for _, policy := range t.TemplatedPolicies {
		switch policy.Template {
		case "builtin/service":
			t.ServiceIdentities = append(t.ServiceIdentities, policy.Name)
		case "builtin/node":
			t.NodeIdentities = append(t.NodeIdentities, policy.Name)
		}
	}
	for _, names := range []*[]string{&t.Policies, &t.Roles, &t.ServiceIdentities, &t.NodeIdentities} {
		*names = append([]string{}, slices.Compact(slices.Sorted(slices.Values(*names)))...)
	}
}
