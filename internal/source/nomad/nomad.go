// Package nomad reads the services of a Nomad job as Nomad would register them,
// so that its author learns a verdict before the job runs.
package nomad

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
)

// placedPort stands for a port that Nomad will choose.
const placedPort = 20000

type job struct {
	Name, ID, Namespace string
	Meta                map[string]string
	TaskGroups          []struct {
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
	Name     string
	Meta     map[string]string
	Services []service
}

type service struct {
	Name, PortLabel, Address, Provider string
	Tags, CanaryTags                   []string
	Meta, CanaryMeta                   map[string]string
	EnableTagOverride                  bool
	Connect                            *struct{ Native bool }
	Checks                             []check
}

type check struct {
	Name, Type, Path, Protocol, PortLabel, Method, Body, GRPCService, TLSServerName string

	InitialStatus                                core.Health
	Header                                       map[string][]string
	Interval, Timeout                            time.Duration
	TLSSkipVerify, GRPCUseTLS                    bool
	SuccessBeforePassing, FailuresBeforeCritical int
}

// Read takes the output of `nomad job run -output`. The notes say what is not
// known before placement; a service whose name is among that is a warning.
func Read(origin string, data []byte) (snapshot core.Snapshot, notes []core.Problem, err error) {
	var file struct{ Job *job }
	if err := json.Unmarshal(data, &file); err != nil || file.Job == nil {
		return snapshot, nil, errors.Join(fmt.Errorf("%s is not the output of `nomad job run -output`", origin), err)
	}
	j := file.Job
	r := &reader{origin: origin, ids: map[string]int{}}
	for _, group := range j.TaskGroups {
		r.ports = map[string]int{}
		for _, network := range group.Networks {
			for _, port := range network.ReservedPorts {
				r.ports[port.Label] = port.Value
			}
		}
		for i, o := range append([]owner{group.owner}, group.Tasks...) {
			name := cmp.Or(j.Name, j.ID)
			r.known = map[string]string{"JOB": name, "NOMAD_JOB_NAME": name, "NOMAD_JOB_ID": j.ID, "TASKGROUP": group.Name, "NOMAD_GROUP_NAME": group.Name, "BASE": name + "-" + group.Name}
			if i > 0 {
				r.known["TASK"], r.known["NOMAD_TASK_NAME"], r.known["BASE"] = o.Name, o.Name, r.known["BASE"]+"-"+o.Name
			}
			for _, meta := range []map[string]string{j.Meta, group.Meta, o.Meta} {
				for key, value := range meta {
					r.known["NOMAD_META_"+key] = value
				}
			}
			for _, s := range o.Services {
				r.service(o.Name, s)
			}
		}
	}
	return r.snapshot, r.notes, nil
}

type reader struct {
	origin   string
	snapshot core.Snapshot
	notes    []core.Problem
	ids      map[string]int
	// ports are the group's static ones, and known the variables that do not depend on placement.
	ports map[string]int
	known map[string]string
	// unknown collects what the current service leaves open.
	unknown map[string]bool
}

var variablePattern = regexp.MustCompile(`\$\{([^}]*)\}`)

func (r *reader) expand(text string) string {
	return variablePattern.ReplaceAllStringFunc(text, func(variable string) string {
		if value, ok := r.known[variable[2:len(variable)-1]]; ok {
			return value
		}
		r.unknown[variable] = true
		return variable
	})
}

func (r *reader) port(label string) int {
	if port, err := strconv.Atoi(label); err == nil || label == "" {
		return port
	} else if r.ports[label] == 0 {
		r.unknown[fmt.Sprintf("port %q (judged as %d)", label, placedPort)] = true
	}
	return cmp.Or(r.ports[label], placedPort)
}

func (r *reader) service(ownerName string, s service) {
	if s.Provider != "" && s.Provider != "consul" {
		return
	}
	r.unknown = map[string]bool{}
	name := r.expand(cmp.Or(s.Name, "${BASE}"))
	if len(r.unknown) > 0 {
		r.snapshot.Problems = append(r.snapshot.Problems, core.Problem{Origin: r.origin, Warning: true, Message: fmt.Sprintf("service %q is not judged: its name is not known before placement", name)})
		return
	}
	id := strings.TrimSuffix("_nomad-task-"+ownerName+"-"+name+"-"+s.PortLabel, "-")
	r.ids[id]++
	if r.ids[id] > 1 {
		id += fmt.Sprint("-", r.ids[id])
	}
	r.add(id, name, s)
	if len(s.CanaryTags)+len(s.CanaryMeta) > 0 {
		if len(s.CanaryTags) > 0 {
			s.Tags = s.CanaryTags
		}
		if len(s.CanaryMeta) > 0 {
			s.Meta = s.CanaryMeta
		}
		r.add(id+"-canary", name, s)
	}
	if s.Connect != nil && !s.Connect.Native {
		r.unknown["its sidecar or gateway (not judged)"] = true
	}
	unknown := append([]string{"its ID"}, slices.Sorted(maps.Keys(r.unknown))...)
	r.notes = append(r.notes, core.Problem{Origin: r.origin, Message: fmt.Sprintf("service %q: not known before placement: %s", name, strings.Join(unknown, ", "))})
}

func (r *reader) add(id, name string, s service) {
	out := core.Service{
		ID: id, Name: name, Address: r.expand(s.Address), Port: r.port(s.PortLabel), EnableTagOverride: s.EnableTagOverride,
		Meta: map[string]string{"external-source": "nomad"},
	}
	if out.Address == "" || strings.Contains(out.Address, "${") {
		out.Address, r.unknown["its address (judged as none)"] = "", true
	}
	if s.Connect != nil && s.Connect.Native {
		out.Connect = &core.Connect{Native: true}
	}
	for _, tag := range s.Tags {
		out.Tags = append(out.Tags, r.expand(tag))
	}
	for key, value := range s.Meta {
		out.Meta[r.expand(key)] = r.expand(value)
	}
	for i, c := range s.Checks {
		port := strconv.Itoa(r.port(cmp.Or(c.PortLabel, s.PortLabel)))
		out.Checks = append(out.Checks, r.check(fmt.Sprintf("_nomad-check-%s-%d", id, i+1), net.JoinHostPort(cmp.Or(out.Address, "localhost"), port), c))
	}
	r.snapshot.Entries = append(r.snapshot.Entries, core.Entry{Service: out, Origin: r.origin})
}

func (r *reader) check(id, target string, c check) core.Check {
	out := core.Check{
		ID: id, Name: r.expand(c.Name), Status: c.InitialStatus, Interval: c.Interval.String(), Timeout: c.Timeout.String(),
		TLSSkipVerify: c.TLSSkipVerify, TLSServerName: c.TLSServerName, SuccessBeforePassing: c.SuccessBeforePassing, FailuresBeforeCritical: c.FailuresBeforeCritical,
	}
	switch strings.ToLower(c.Type) {
	case "http":
		out.HTTP = cmp.Or(c.Protocol, "http") + "://" + target + "/" + strings.TrimPrefix(r.expand(c.Path), "/")
		out.Method, out.Header, out.Body = c.Method, c.Header, c.Body
	case "tcp":
		out.TCP = target
	case "grpc":
		out.GRPC, out.GRPCUseTLS = target+"/"+c.GRPCService, c.GRPCUseTLS
	case "script": // Nomad runs it, and Consul sees a TTL check
		out.Interval, out.TTL = "", (c.Interval + 31*time.Second).String()
	}
	return out
}
