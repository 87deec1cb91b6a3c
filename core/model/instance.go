package model

import (
	"cmp"
	"slices"
	"strings"
)

const sidecarSuffix = "-sidecar-proxy"

// SidecarID returns the ID that Consul gives the sidecar of a service.
func SidecarID(parentID string) string { return parentID + sidecarSuffix }

// ParentID undoes [SidecarID]. A service with such an ID may also stand alone.
func ParentID(sidecarID string) (parentID string, ok bool) {
	return strings.CutSuffix(sidecarID, sidecarSuffix)
}

// Instance is one entry of a registry: a service without its sidecar, or that sidecar.
type Instance struct {
	Service Service
	// Parent is set on a sidecar, to the ID of its service.
	Parent string
}

// Instances returns s and then its sidecar, if it has one, as Consul would store
// them: a sidecar without tags or an address takes those of its parent.
func (s Service) Instances() []Instance {
	if s.Sidecar() == nil {
		return []Instance{{Service: s}}
	}
	sidecar := *s.Sidecar()
	sidecar.Address = cmp.Or(sidecar.Address, s.Address)
	if len(sidecar.Tags) == 0 {
		sidecar.Tags = s.Tags
	}
	return []Instance{{Service: s.WithSidecar(nil)}, {Service: sidecar, Parent: s.ID}}
}

// Sidecar returns the nested sidecar service, or nil.
func (s Service) Sidecar() *Service {
	if s.Connect == nil {
		return nil
	}
	return s.Connect.SidecarService
}

// WithSidecar returns s with its sidecar replaced; nil removes it.
func (s Service) WithSidecar(sidecar *Service) Service {
	connect := Connect{SidecarService: sidecar, Native: s.Connect != nil && s.Connect.Native}
	s.Connect = &connect
	if connect == (Connect{}) {
		s.Connect = nil
	}
	return s
}

// AllChecks returns the checks of s and of its sidecar.
func (s Service) AllChecks() []Check {
	if sidecar := s.Sidecar(); sidecar != nil {
		return slices.Concat(s.Checks, sidecar.Checks)
	}
	return s.Checks
}
