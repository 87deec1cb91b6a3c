package workload

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
)

// resolver turns a port label into an address. No label gives none.
type resolver func(label string, mode AddressMode) (host string, port int, err error)

func (w Workload) resolve(label string, mode AddressMode) (string, int, error) {
	if mode == Auto {
		mode = Host
		if w.Driver != nil && w.Driver.Advertise {
			mode = Driver
		}
	}
	switch {
	case mode != Host && mode != Driver:
		return "", 0, fmt.Errorf("address mode %q is not one of auto, host, driver", mode)
	case mode == Driver && (w.Driver == nil || w.Driver.IP == ""):
		return "", 0, errors.New("address mode driver needs a driver network, and the workload has none")
	case label == "":
		return "", 0, nil
	case mode == Driver:
		if port, ok := w.Driver.Ports[label]; ok {
			return w.Driver.IP, port, nil
		}
		if port, ok := portNumber(label); ok {
			return w.Driver.IP, port, nil
		}
		return "", 0, fmt.Errorf("port %q is neither a number from 1 to 65535 nor a label of the driver network %q", label, slices.Sorted(maps.Keys(w.Driver.Ports)))
	}

	var labels []string
	for _, network := range w.Networks {
		if port, ok := network.Ports[label]; ok {
			return network.IP, port, nil
		}
		labels = slices.AppendSeq(labels, maps.Keys(network.Ports))
	}
	slices.Sort(labels)
	err := fmt.Errorf("port %q is not a label of the host's networks %q", label, labels)
	if _, ok := portNumber(label); ok {
		err = fmt.Errorf("%w; a number serves only in address mode driver", err)
	}
	return "", 0, err
}

func portNumber(text string) (int, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return int(port), err == nil && port > 0
}

// againstBind resolves "host:port", ":port" and "port" for a process's own services.
func againstBind(bind string) resolver {
	return func(label string, _ AddressMode) (string, int, error) {
		if label == "" {
			return "", 0, nil
		}
		host, text, err := net.SplitHostPort(label)
		if err != nil {
			host, text = "", label
		}
		port, ok := portNumber(text)
		if !ok {
			return "", 0, fmt.Errorf(`port %q must be "host:port", ":port" or a number from 1 to 65535`, label)
		}
		if host == "" {
			host = strings.Trim(bind, "[]")
		}
		if ip := net.ParseIP(host); ip != nil && ip.IsUnspecified() {
			host = "" // listening everywhere: Consul advertises the node's address
		}
		return host, port, nil
	}
}
