package docker

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/network"
)

// candidate is a port that gets a service.
type candidate struct {
	port     network.Port
	id, name string
	*settings
}

func (s *Source) internal(set *settings) bool {
	return s.opts.Internal || cmp.Or(set.values["network"], s.opts.Network) != ""
}

func (s *Source) candidates(r *record) []candidate {
	if r.HostConfig.NetworkMode.IsNone() && len(r.NetworkSettings.Networks) < 2 {
		return nil
	}
	ports := slices.AppendSeq(slices.Collect(maps.Keys(r.Config.ExposedPorts)), maps.Keys(r.NetworkSettings.Ports))
	slices.SortFunc(ports, func(a, b network.Port) int {
		return cmp.Or(cmp.Compare(a.Num(), b.Num()), cmp.Compare(a.Proto(), b.Proto()))
	})

	var all []candidate
	for _, port := range slices.Compact(ports) {
		c := candidate{port: port, settings: settingsFor(r.Config, int(port.Num()))}
		// A port without an entry at all is on the host's network, or on one that publishes nothing.
		if bindings, mapped := r.NetworkSettings.Ports[port]; len(bindings) > 0 || !mapped || s.internal(c.settings) {
			all = append(all, c)
		}
	}

	var chosen []candidate
	for _, c := range all {
		if c.values["ignore"] != "" || s.opts.Explicit && c.values["name"] == "" {
			continue
		}
		image, _, _ := strings.Cut(path.Base(r.Config.Image), ":")
		c.name = cmp.Or(c.values["name"], image)
		if len(all) > 1 && !c.ownName {
			c.name += "-" + c.port.Port()
		}
		suffix := ":" + c.port.Port()
		if c.port.Proto() != network.TCP {
			suffix += ":" + string(c.port.Proto())
		}
		c.id = cmp.Or(c.values["id"], s.opts.Hostname+":"+r.name()+suffix)
		if slices.ContainsFunc(chosen, func(other candidate) bool { return other.id == c.id }) {
			c.id += suffix // one SERVICE_ID for several ports
		}
		chosen = append(chosen, c)
	}
	return chosen
}

// endpoint returns an address and a port from the same side of the container's network.
func (s *Source) endpoint(r *record, c candidate) (address string, port int, err error) {
	port = int(c.port.Num())
	owner, err := s.networkOwner(r)
	if err != nil {
		return "", 0, err
	}
	switch bindings := r.NetworkSettings.Ports[c.port]; {
	case owner.HostConfig.NetworkMode.IsHost():
		address = s.hostAddress("")
	case len(bindings) > 0 && !s.internal(c.settings):
		i := max(0, slices.IndexFunc(bindings, func(b network.PortBinding) bool { return b.HostIP.Is6() == s.opts.IPv6 }))
		address = s.hostAddress(addressText(bindings[i].HostIP))
		port, err = strconv.Atoi(bindings[i].HostPort)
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
