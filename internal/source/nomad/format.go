package nomad

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// These types are the part of Nomad's JSON format of a job that bears on its services.

type job struct {
	Name, ID, ConsulNamespace string
	Meta                      map[string]string
	TaskGroups                []struct {
		owner
		Networks []struct {
			ReservedPorts []struct {
				Label string
				Value int
			}
		}
		Tasks []owner
	}
}

// owner is a group or a task.
type owner struct {
	Name      string
	Meta, Env map[string]string
	Consul    struct{ Namespace, Partition string }
	Services  []withUnread[service]
}

type service struct {
	Name, Kind, PortLabel, Address, Provider string
	Tags, CanaryTags                         []string
	Meta, CanaryMeta, TaggedAddresses        map[string]string
	EnableTagOverride                        bool
	Weights                                  *model.Weights
	Connect                                  *struct{ Native bool }
	Checks                                   []withUnread[check]
}

type check struct {
	Name, Type, Path, Protocol, PortLabel, Method, Body, GRPCService, TLSServerName string

	InitialStatus                                                       model.Health
	Header                                                              map[string][]string
	Interval, Timeout                                                   time.Duration
	TLSSkipVerify, GRPCUseTLS                                           bool
	SuccessBeforePassing, FailuresBeforeWarning, FailuresBeforeCritical int
}

// nomadsOwn are the fields of a service or a check that tell Nomad what to do, and that Consul is not given.
var nomadsOwn = []string{"Id", "AddressMode", "Advertise", "Args", "CheckRestart", "Cluster", "Command", "Expose", "Identity", "Notes", "OnUpdate", "TaskName"}

// withUnread is a value, and the names of the fields that it sets and that a later Nomad has added.
type withUnread[T any] struct {
	value  T
	unread []string
}

func (w *withUnread[T]) UnmarshalJSON(data []byte) error {
	var members map[string]any
	if err := json.Unmarshal(data, &members); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		_, isRead := reflect.TypeFor[T]().FieldByName(name)
		if value := members[name]; !isRead && !slices.Contains(nomadsOwn, name) && value != nil && !reflect.ValueOf(value).IsZero() {
			w.unread = append(w.unread, name)
		}
	}
	return json.Unmarshal(data, &w.value)
}
