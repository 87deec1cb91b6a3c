// Package workload registers the services of a scheduler, a supervisor or a
// plain Go service, with policy in front.
//
// A [Client] is a source for a [core.Engine] of its own. It resolves port labels,
// runs script checks, and restarts what keeps failing. docs/workloads.md is the guide.
package workload

import (
	"cmp"
	"net/url"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// ID names a workload, or all tasks of an allocation.
type ID struct{ kind, name, task string }

// Task names one task of an allocation.
func Task(allocation, task string) ID { return ID{kind: "task", name: allocation, task: task} }

// Allocation names every task of an allocation, for Remove, Wait and Status.
func Allocation(allocation string) ID { return Task(allocation, "") }

// Group names a set of services that belongs to no allocation.
func Group(name string) ID { return ID{kind: "group", name: name} }

// Self names the services that [Client.RegisterSelf] made for a role, for Remove, Wait and Status.
func Self(role string) ID { return ID{kind: "self", name: role} }

// String returns the start of the IDs of the workload's services, such as "task:a1:web".
func (id ID) String() string {
	text := id.kind + ":" + url.QueryEscape(id.name)
	if id.task != "" {
		text += ":" + url.QueryEscape(id.task)
	}
	return text
}

func (id ID) covers(other ID) bool {
	return id.kind == other.kind && id.name == other.name && cmp.Or(id.task, other.task) == other.task
}

// Workload is all the services of one task or group.
type Workload struct {
	ID       ID
	Services []Service
	// Networks are the host's, and Driver is the one that a container runtime gave the task.
	Networks []Network
	Driver   *DriverNetwork
	// Provider names the provider. Empty means [core.DefaultProvider].
	Provider string
	// Executor runs script checks, and Restarter serves checks with a Restart policy.
	Executor  model.Executor
	Restarter model.Restarter
	// Attributes are shown to hooks in source.attributes.
	Attributes map[string]string
}

// Network is an address of the host with the workload's ports on it, by label.
type Network struct {
	IP    string
	Ports map[string]int
}

// DriverNetwork is a task's own address, such as a container's, with its ports by label.
type DriverNetwork struct {
	IP    string
	Ports map[string]int
	// Advertise is the driver's wish, which mode Auto follows.
	Advertise bool
}

// AddressMode says which network a port label is resolved against.
type AddressMode string

// The address modes.
const (
	Auto   AddressMode = "auto"
	Host   AddressMode = "host"
	Driver AddressMode = "driver"
)

// Service is one service of a workload. Its ID follows from the workload, Name,
// Port and Key, so editing anything else updates it in place.
type Service struct {
	Name string
	// Port is a label; in driver mode a number serves too. Without one the service has no address.
	Port string
	// AddressMode is Auto by default.
	AddressMode AddressMode
	// Key tells apart two services of one workload with the same name and port.
	Key string

	Tags              []string
	Meta              map[string]string
	Weights           *model.Weights
	EnableTagOverride bool
	Token             model.Secret
	Checks            []Check
}

// Check is a health check. Its ID follows from its service and its name.
type Check struct {
	// Name is the type by default.
	Name string
	// Type is model.CheckHTTP, CheckTCP, CheckGRPC or CheckScript.
	Type model.CheckType
	// Port is the service's by default, and AddressMode is Host.
	Port        string
	AddressMode AddressMode
	// Interval is 10 s by default. Timeout is Consul's: 10 s, and 30 s for a script.
	Interval, Timeout time.Duration
	// InitialStatus is critical by default.
	InitialStatus model.Health

	// Protocol is "http", the default, or "https", which also turns on TLS for gRPC.
	Protocol string
	// Path is an HTTP path with its query, or the name of a gRPC service.
	Path          string
	Method        string
	Header        map[string][]string
	TLSSkipVerify bool

	// Command is a script's program and arguments, for the workload's Executor.
	Command []string
	// OutputMaxSize, unless 0, has so many bytes of what a script prints published with its status, for any reader to see.
	OutputMaxSize int
	// Restart, if it has a limit, has the workload's Restarter called when the check keeps failing.
	Restart model.RestartPolicy
}
