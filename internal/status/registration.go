package status

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Registration says whether and where a service is registered, or why that is not known. It needs the detail.
func (s Status) Registration(v Service) string {
	if v.Registered != nil {
		return fmt.Sprintf("registered in %s as %s at %s, %s",
			v.Provider, v.Registered.Name, v.withNodeAddress(v.Registered.Endpoint()), cmp.Or(v.Health, "its health not read yet"))
	}
	answer := "not registered"
	if v.Holder != "" {
		answer = "its ID is registered " + v.Holder + ", and this declaration is not in force"
	}
	i := slices.IndexFunc(s.Providers, func(p Provider) bool { return p.Name == v.Provider })
	switch {
	case i < 0:
	case s.Providers[i].Synced.IsZero():
		return v.Provider + " has not been read, so whether it is registered is not known"
	case s.Providers[i].isSilent():
		return fmt.Sprintf("when %s last answered, %s: %s", v.Provider, Ago(s.Providers[i].Synced, s.Time), answer)
	}
	return answer
}

// holderOf describes a registration that is not that of the service whose ID it has.
func holderOf(o model.Observation) string {
	by := "without registrar"
	if owner, source := o.Service.Owner(); owner != "" {
		by = fmt.Sprintf("by source %q of owner %q", source, owner)
	}
	return redact.Text(fmt.Sprintf("%s (as %s, %s)", by, o.Service.Name, SoundnessOf(o.Checks, o.NodeChecks).Health))
}

// nodeAddress is empty if every version of the service has an address of its own, or the node's is not known.
func (s Service) nodeAddress(provider Provider) string {
	if !slices.ContainsFunc(s.versions(), func(v *model.Service) bool { return v.Address == "" }) {
		return ""
	}
	var address string
	switch {
	case s.Node == "":
		address = provider.nodeAddress
	case s.decision != nil && s.decision.Request != nil:
		address = s.decision.Request.Environment.Node.Address
	}
	return model.Service{Address: address}.Redacted().Address
}

// withNodeAddress fills in what [model.Service.Endpoint] leaves open, wherever a text has it.
func (s Service) withNodeAddress(text string) string {
	if s.NodeAddress == "" {
		return text
	}
	return strings.ReplaceAll(text, "<node>:", net.JoinHostPort(s.NodeAddress, ""))
}
