package admit

import (
	"cmp"
	"net"
	"reflect"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// An agent does not tell how its checks are defined. A bare check has what it does tell: an ID, a name and perhaps a type.

// UnknownDefinition is the notes of a check that hooks see in place of one whose
// definition the gateway never saw. Such a check is never sent to the agent.
const UnknownDefinition = "registrar: definition unknown"

// IsDefined reports whether a check is more than bare.
func IsDefined(c model.Check) bool {
	return !reflect.DeepEqual(c, model.Check{ID: c.ID, Name: c.Name, Type: c.Type})
}

// Guess gives bare checks a plausible value in each field that a policy may require.
func Guess(bare []model.Check, s model.Service, interval, timeout string) []model.Check {
	target := net.JoinHostPort(cmp.Or(s.Address, "127.0.0.1"), strconv.Itoa(s.Port))
	checks := slices.Clone(bare)
	for i := range checks {
		c := &checks[i]
		if IsDefined(*c) {
			continue
		}
		c.Type = cmp.Or(c.Type, model.CheckHTTP)
		c.Interval, c.Timeout, c.DeregisterCriticalServiceAfter, c.Notes = interval, timeout, "30m", "notes"
		c.SuccessBeforePassing, c.FailuresBeforeCritical = 1, 1
		switch c.Type {
		case model.CheckHTTP:
			c.HTTP, c.Method = "https://"+target+"/health", "GET"
		case model.CheckTCP:
			c.TCP = target
		case model.CheckGRPC:
			c.GRPC, c.GRPCUseTLS = target, true
		case model.CheckTTL:
			c.TTL, c.Interval, c.Timeout = "30s", "", ""
		}
	}
	return checks
}

// Fingerprint is what an engine writes into the notes of a check, by which its definition is recognised.
// registeredAs is the type that the agent is given.
func Fingerprint(c model.Check, registeredAs model.CheckType) string {
	c.Status = "" // the initial status has no effect on an existing check, so it is no difference
	return marks.Fingerprint(string(registeredAs), marks.Digest([]any{c, registeredAs}))
}
