package docker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/moby/moby/api/types/network"
)

// Podman shows the ports of a network on every container that shares it, as the members of a pod do. It does
// not know which of them listens. So a port's service goes to the container whose settings say the most about it.

// interest is how much a container says about a port.
type interest int

const (
	// noInterest is that of a container that opts out, or only holds a pod's network.
	noInterest interest = iota
	sharesNetwork
	exposesPort
	hasSettings
	namesService
	namesPort
)

// isMember reports whether a container has the ports of another's network. It stays
// known after it has ended, so that its port does not pass to a container that says less about it.
func (d description) isMember() bool { return d.onPodman && d.HostConfig.NetworkMode.IsContainer() }

func (s *Source) interestIn(r *record, port network.Port) (_ interest, name string) {
	set := s.settingsFor(r.Config, int(port.Num()))
	_, isExposed := r.Config.ExposedPorts[port]
	switch name = set.values["name"]; {
	case s.optOut(set) != "":
		return noInterest, ""
	case set.ownName:
		return namesPort, name
	case name != "":
		return namesService, name
	case len(set.values) > 0:
		return hasSettings, ""
	case r.isInfra:
		return noInterest, ""
	case isExposed || r.imageExposes(port):
		return exposesPort, ""
	}
	return sharesNetwork, ""
}

// leftToAnother says why a container gets no service for a port that it shares, or is empty.
// Containers that give the port different names, equally specific, each get theirs.
func (s *Source) leftToAnother(r *record, port network.Port) string {
	if _, isListed := r.NetworkSettings.Ports[port]; !r.onPodman || !isListed {
		return ""
	}
	own, ownName := s.interestIn(r, port)
	if own == noInterest {
		return "the container only holds the network of a pod; give a member or the pod a SERVICE_NAME"
	}
	holder, most := r, own
	for _, other := range s.containers {
		if other.ID == "" || other.networkID() != r.networkID() {
			continue
		}
		theirs, name := s.interestIn(other, port)
		if theirs < namesPort && r.imageExposes(port) && other.imageExposesOnlyOthers(port, r.NetworkSettings.Ports) {
			continue // its settings are about those
		}
		if theirs > most || theirs == most && (most > own || name == ownName) && other.comesBefore(holder) {
			holder, most = other, theirs
		}
	}
	if holder == r {
		return ""
	}
	return "it shares the port with container " + holder.name() + ", which has the service; to change that, set SERVICE_" + port.Port() + "_NAME"
}

func (r *record) imageExposes(port network.Port) bool {
	_, exposes := r.imagePorts[port.String()]
	return exposes
}

// imageExposesOnlyOthers reports whether its image exposes some of the shared ports, and not this one.
func (r *record) imageExposesOnlyOthers(port network.Port, shared network.PortMap) bool {
	return !r.imageExposes(port) && slices.ContainsFunc(slices.Collect(maps.Keys(shared)), r.imageExposes)
}

// networkID is the ID of the container whose network it has.
func (r *record) networkID() string {
	return cmp.Or(r.HostConfig.NetworkMode.ConnectedContainer(), r.ID)
}

// comesBefore orders containers by their age, except that those which serve come first, and of those a pod's infra container last.
func (r *record) comesBefore(other *record) bool {
	if r.isServing() != other.isServing() {
		return r.isServing()
	}
	if r.isInfra != other.isInfra {
		return other.isInfra
	}
	return cmp.Or(r.created().Compare(other.created()), cmp.Compare(r.ID, other.ID)) < 0
}

func (r *record) isServing() bool { return r.wasUp() && !r.State.Paused }

func (r *record) created() time.Time {
	created, _ := time.Parse(time.RFC3339Nano, r.Created) // without it the ID decides
	return created
}
