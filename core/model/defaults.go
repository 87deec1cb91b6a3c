package model

import (
	"cmp"
	"fmt"
	"slices"
)

const kindProxy = "connect-proxy"

// WithDefaults returns s with the gaps filled as Consul would fill them: the
// service's ID, its default port, each check's ID and type, and what a sidecar
// inherits from its parent. Tags, meta and checks are never nil in the result.
func (s Service) WithDefaults() Service {
	s.ID, s.Port = cmp.Or(s.ID, s.Name), cmp.Or(s.Port, s.DefaultPort())
	if s.Tags == nil {
		s.Tags = []string{}
	}
	if s.Meta == nil {
		s.Meta = map[string]string{}
	}
	s.Checks = append([]Check{}, s.Checks...)
	for i := range s.Checks {
		c := &s.Checks[i]
		if c.ID == "" {
			c.ID = "service:" + s.ID
			if len(s.Checks) > 1 {
				c.ID += fmt.Sprintf(":%d", i+1)
			}
		}
		if types := c.impliedTypes(); c.Type == "" && len(types) > 0 {
			c.Type = types[0]
		}
	}
	sidecar := s.Sidecar()
	if sidecar != nil {
		sidecar = new(s.inherit(*sidecar).WithDefaults())
	}
	return s.WithSidecar(sidecar)
}

func (s Service) inherit(sidecar Service) Service {
	sidecar.ID = cmp.Or(sidecar.ID, SidecarID(s.ID))
	sidecar.Name = cmp.Or(sidecar.Name, s.Name+sidecarSuffix)
	sidecar.Kind = cmp.Or(sidecar.Kind, kindProxy)
	sidecar.Address = cmp.Or(sidecar.Address, s.Address)
	sidecar.Namespace, sidecar.Partition = s.Namespace, s.Partition // whatever it names itself
	sidecar.Token = cmp.Or(sidecar.Token, s.Token)
	if len(sidecar.Tags) == 0 {
		sidecar.Tags = slices.Clone(s.Tags)
	}
	if len(sidecar.Meta) == 0 {
		sidecar.Meta = s.Meta
	}

	var proxy Proxy
	if sidecar.Proxy != nil {
		proxy = *sidecar.Proxy
	}
	proxy.DestinationServiceName = cmp.Or(proxy.DestinationServiceName, s.Name)
	proxy.DestinationServiceID = cmp.Or(proxy.DestinationServiceID, s.ID)
	if proxy.LocalServiceSocketPath == "" && s.SocketPath == "" {
		proxy.LocalServicePort = cmp.Or(proxy.LocalServicePort, s.Port)
	}
	sidecar.Proxy = &proxy
	return sidecar
}
