package docker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/network"
)

// candidate is a port that may get a service.
type candidate struct {
	port     network.Port
	id, name string
	*settings
	// skip is why it gets none, or empty.
	skip string
}

func (s *Source) internal(set *settings) bool {
	return s.opts.Internal || cmp.Or(set.values["network"], s.opts.Network) != ""
}

// candidates returns every port of a container.
func (s *Source) candidates(r *record) (all []candidate) {
	ports := slices.AppendSeq(slices.Collect(maps.Keys(r.Config.ExposedPorts)), maps.Keys(r.NetworkSettings.Ports))
	slices.SortFunc(ports, func(a, b network.Port) int {
		return cmp.Or(cmp.Compare(a.Num(), b.Num()), cmp.Compare(a.Proto(), b.Proto()))
	})

	// A port that the engine has left out counts toward the names and IDs of the others even if it
	// is skipped, so that these do not depend on whether its network can be inspected.
	counts := map[network.Port]bool{}
	for _, port := range slices.Compact(ports) {
		c := candidate{port: port, settings: s.settingsFor(r.Config, int(port.Num()))}
		// A port without an entry at all is on the host's network, on one that publishes nothing, or under Docker Desktop.
		bindings, mapped := r.NetworkSettings.Ports[port]
		if len(bindings) > 0 || !mapped || s.internal(c.settings) {
			counts[port] = true
		}
		switch c.skip = s.optOut(c.settings); {
		case c.skip != "":
		case r.HostConfig.NetworkMode.IsNone() && len(r.NetworkSettings.Networks) < 2:
			c.skip = "the container has no network"
		case len(bindings) == 0 && (mapped || r.onlyBridged && c.values["ip"] == "") && !s.internal(c.settings):
			c.skip = "it is not published; publish it, or set SERVICE_NETWORK to register the container's own address" + r.swarmHint()
		default:
			c.skip = s.leftToAnother(r, port)
		}
		all = append(all, c)
	}

	taken := map[string]bool{}
	for i := range all {
		c := &all[i]
		c.name = cmp.Or(c.values["name"], r.imageName)
		if len(counts) > 1 && !c.ownName {
			c.name += "-" + c.port.Port()
		}
		suffix := ":" + c.port.Port()
		if c.port.Proto() != network.TCP {
			suffix += ":" + string(c.port.Proto())
		}
		c.id = cmp.Or(c.values["id"], s.opts.Hostname+":"+r.name()+suffix)
		if taken[c.id] {
			c.id += suffix // one SERVICE_ID for several ports
		}
		if counts[c.port] && s.optOut(c.settings) == "" {
			taken[c.id] = true
		}
	}
	return all
}

// optOut says which setting leaves a port out, or is empty.
func (s *Source) optOut(set *settings) string {
	switch {
	case set.values["ignore"] != "":
		return "SERVICE_IGNORE is set"
	case s.opts.Explicit && set.values["name"] == "":
		return "it has no SERVICE_NAME, and the source is explicit"
	}
	return ""
}

func (r *record) swarmHint() string {
	if r.Config.Labels["com.docker.swarm.task.id"] == "" {
		return ""
	}
	return ". A port of Swarm's ingress network belongs to no container, so publish it with mode=host"
}

// endpoint returns an address and a port from the same side of the container's network.
func (s *Source) endpoint(r *record, c candidate) (address string, port int, err error) {
	port = int(c.port.Num())
	owner, err := s.networkOwner(r)
	if err != nil {
		return "", 0, err
	}
	// On a routed network a binding has no port of the host, and opens the container's own.
	bindings := slices.DeleteFunc(slices.Clone(r.NetworkSettings.Ports[c.port]), func(b network.PortBinding) bool { return b.HostPort == "" })
	switch {
	case owner.HostConfig.NetworkMode.IsHost():
		address = s.hostAddress("")
	case len(bindings) > 0 && !s.internal(c.settings):
		i := max(0, slices.IndexFunc(bindings, func(b network.PortBinding) bool { return b.HostIP.Is6() == s.opts.IPv6 }))
		address = s.hostAddress(addressText(bindings[i].HostIP))
		if port, err = strconv.Atoi(bindings[i].HostPort); err != nil {
			return "", 0, fmt.Errorf("the engine says that it is published on port %q", bindings[i].HostPort)
		}
	default:
		address, err = s.containerAddress(owner, cmp.Or(c.values["network"], s.opts.Network))
	}

	labelled := r.Config.Labels[s.opts.IPFromLabel]
	if mask := strings.LastIndex(labelled, "/"); mask >= 0 {
		labelled = labelled[:mask]
	}
	if stated := cmp.Or(c.values["ip"], labelled); stated != "" {
		return strings.Trim(stated, "[]"), port, nil
	}
	return address, port, err
}

func (s *Source) hostAddress(bound string) string {
	if address := cmp.Or(s.opts.Advertise, bound); address != "" {
		return address
	}
	return s.hostIP()
}

// networkOwner follows network mode "container:X".
func (s *Source) networkOwner(r *record) (*record, error) {
	for range len(s.containers) + 1 {
		wanted := r.HostConfig.NetworkMode.ConnectedContainer()
		if wanted == "" {
			return r, nil
		}
		for id, other := range s.containers {
			if other.ID != "" && (id == wanted || other.name() == wanted || len(wanted) >= 12 && strings.HasPrefix(id, wanted)) {
				r = other
			}
		}
	}
	return nil, fmt.Errorf("it shares the network of container %.12s, which is not running", r.HostConfig.NetworkMode.ConnectedContainer())
}

// containerAddress takes the chosen network, or else the default bridge, the one
// that the container was started on, or the first by name.
func (s *Source) containerAddress(r *record, chosen string) (string, error) {
	attached := slices.Sorted(maps.Keys(r.NetworkSettings.Networks))
	names := append([]string{network.NetworkBridge, string(r.HostConfig.NetworkMode)}, attached...)
	if chosen != "" {
		names = []string{chosen}
	}
	for _, name := range names {
		if endpoint := r.NetworkSettings.Networks[name]; endpoint != nil {
			first, second := addressText(endpoint.IPAddress), addressText(endpoint.GlobalIPv6Address)
			if s.opts.IPv6 {
				first, second = second, first
			}
			if address := cmp.Or(first, second); address != "" {
				return address, nil
			}
		}
	}
	return "", fmt.Errorf("it has no address on network %q; it is attached to %q", cmp.Or(chosen, "any"), attached)
}
