package consulapi

import (
	"context"
	"net/http"
	"slices"
)

// maxRights is the most that Consul takes in one question.
const maxRights = 64

// Right is one question to Consul's ACLs. Consul takes its namespace and partition from it, not from the call.
type Right struct {
	Resource, Segment, Access string
	Namespace, Partition      string `json:",omitempty"`
}

// Authorize asks which of some rights the token has. Without ACLs it has all. The agent answers
// as it would enforce them, from its cache of tokens. One before 1.7 answers 404.
func (c Client) Authorize(ctx context.Context, rights ...Right) (map[Right]bool, error) {
	has := map[Right]bool{}
	for chunk := range slices.Chunk(rights, maxRights) {
		var answers []struct{ Allow bool }
		_, err := c.exchange(ctx, http.MethodPost, "internal/acl/authorize", nil, chunk, &answers)
		if err == nil && len(answers) != len(chunk) {
			err = ErrUnlikeConsul
		}
		aclsOff := ACLsOff(err)
		if err != nil && !aclsOff {
			return nil, err
		}
		for i, right := range chunk {
			has[right] = aclsOff || answers[i].Allow
		}
	}
	return has, nil
}

// Permits reports whether the token has every right.
func (c Client) Permits(ctx context.Context, rights ...Right) (bool, error) {
	has, err := c.Authorize(ctx, rights...)
	return err == nil && !slices.ContainsFunc(rights, func(right Right) bool { return !has[right] }), err
}

// Token describes a token. It leaves out the secret, and the description, which a login lets its caller write.
type Token struct {
	AccessorID, AuthMethod string
	// Namespace and Partition are empty in the community edition.
	Namespace, Partition                               string
	Policies, Roles, ServiceIdentities, NodeIdentities []Link
	TemplatedPolicies                                  []struct {
		TemplateName      string
		TemplateVariables struct{ Name string }
	}
}

// Link is a token's policy or role, which has an ID and a Name, or its identity of a service or a node.
type Link struct{ ID, Name, ServiceName, NodeName string }

// Self describes the token of the calls. Without ACLs it fails, as [ACLsOff] tells.
func (c Client) Self(ctx context.Context, how Consistency) (Token, error) {
	var token Token
	_, err := c.Read(ctx, how, "acl/token/self", nil, &token)
	return token, err
}

// IsAnonymous reports whether an error of [Client.Self], for a call without a token, says that the agent has no default token either.
func IsAnonymous(err error) bool {
	return Status(err) == http.StatusForbidden || Status(err) == http.StatusNotFound
}

// globalPolicies are the IDs of global-management and builtin/global-read-only.
var globalPolicies = []string{"00000000-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002"}

// ReadsAll accepts only the built-in policies, since any other, or a role, may deny a name.
func (t Token) ReadsAll() bool {
	isCustom := func(policy Link) bool { return !slices.Contains(globalPolicies, policy.ID) }
	return len(t.Policies) > 0 && len(t.Roles) == 0 && !slices.ContainsFunc(t.Policies, isCustom)
}
