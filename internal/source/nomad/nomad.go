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

	"github.com/policy-registrar/registrar/core/model"
)

// Job is the services of one job.
type Job struct {
	Snapshot model.Snapshot
	// Notes say what is not known before placement. A service whose name is among that is a warning instead.
	Notes []model.Problem
	// placed has each service, by its ID, as other placements might make it.
	placed map[string][]placed
	// live has the form that each canary runs beside, by the canary's ID.
	live map[string]*model.Service
}

// Read takes the output of `nomad job run -output`.
func Read(origin string, data []byte) (Job, error) {
	var file struct{ Job *job }
	if err := json.Unmarshal(data, &file); err != nil || file.Job == nil {
		return Job{}, errors.Join(fmt.Errorf("%s is not the output of `nomad job run -output`", origin), err)
	}
	result := file.Job.read(origin, unplaced)
	result.placed = map[string][]placed{}
	for _, p := range samplePlacements {
		sample := file.Job.read(origin, p)
		for _, entry := range sample.Snapshot.Entries {
			id := entry.Service.ID
			result.placed[id] = append(result.placed[id], placed{p, entry.Service.WithDefaults(), sample.live[id]})
		}
	}
	return result, nil
}

func (j *job) read(origin string, p placement) Job {
	r := &reader{Job: Job{live: map[string]*model.Service{}}, origin: origin, placement: p, ids: map[string]int{}}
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
			r.addEnv(o.Env)
			r.namespace, r.partition = cmp.Or(o.Consul.Namespace, group.Consul.Namespace, j.ConsulNamespace), cmp.Or(o.Consul.Partition, group.Consul.Partition)
			for _, s := range o.Services {
				r.service(o.Name, s.value, s.unread)
			}
		}
	}
	return r.Job
}

// addEnv takes in a task's variables, which may use Nomad's own.
func (r *reader) addEnv(env map[string]string) {
	resolved := map[string]string{}
	for name, value := range env {
		if text, open := r.resolve(value); len(open) == 0 {
			resolved[name] = text
		}
	}
	maps.Copy(r.known, resolved)
}

type reader struct {
	Job
	origin    string
	placement placement
	ids       map[string]int
	// ports are the group's static ones, and known the variables that do not depend on placement.
	ports map[string]int
	known map[string]string
	// namespace and partition are Consul's, for the current group or task.
	namespace, partition string
	// unknown collects what the current service leaves open.
	unknown map[string]bool
}

var variablePattern = regexp.MustCompile(`\$\{([^}]*)\}`)

// resolve fills in the known variables, and returns the others.
func (r *reader) resolve(text string) (_ string, open []string) {
	return variablePattern.ReplaceAllStringFunc(text, func(variable string) string {
		if value, ok := r.known[variable[2:len(variable)-1]]; ok {
			return value
		}
		open = append(open, variable)
		return cmp.Or(r.placement.value, variable)
	}), open
}

// expand is resolve for a part of the current service. It reports whether that part is known.
func (r *reader) expand(text string) (_ string, isKnown bool) {
	text, open := r.resolve(text)
	for _, variable := range open {
		r.unknown[variable] = true
	}
	return text, len(open) == 0
}

func (r *reader) port(label string) int {
	if port, err := strconv.Atoi(label); err == nil || label == "" {
		return port
	} else if r.ports[label] == 0 {
		r.unknown[fmt.Sprintf("port %q (judged as %d)", label, r.placement.port)] = true
	}
	return cmp.Or(r.ports[label], r.placement.port)
}

func (r *reader) service(ownerName string, s service, unread []string) {
	if s.Provider != "" && s.Provider != "consul" {
		return
	}
	r.unknown = map[string]bool{}
	name, isKnown := r.expand(cmp.Or(s.Name, "${BASE}"))
	if !isKnown {
		r.Snapshot.Problems = append(r.Snapshot.Problems, model.Problem{Origin: r.origin, Warning: true, Message: fmt.Sprintf("service %q is not judged: its name is not known before placement", name)})
		return
	}
	for _, c := range s.Checks {
		unread = append(unread, c.unread...)
	}
	if len(unread) > 0 {
		r.Snapshot.Problems = append(r.Snapshot.Problems, model.Problem{Origin: r.origin, Warning: true,
			Message: fmt.Sprintf("service %q is judged without %s, which this version of registrar does not know", name, strings.Join(unread, ", "))})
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
		r.live[id+"-canary"] = new(r.Snapshot.Entries[len(r.Snapshot.Entries)-1].Service.WithDefaults())
		r.add(id+"-canary", name, s)
	}
	if s.Connect != nil && !s.Connect.Native {
		r.unknown["its sidecar or gateway (not judged)"] = true
	}
	unknown := append([]string{"its ID"}, slices.Sorted(maps.Keys(r.unknown))...)
	r.Notes = append(r.Notes, model.Problem{Origin: r.origin, Message: fmt.Sprintf("service %q: not known before placement: %s", name, strings.Join(unknown, ", "))})
}

func (r *reader) add(id, name string, s service) {
	out := model.Service{
		ID: id, Name: name, Kind: s.Kind, Port: r.port(s.PortLabel), EnableTagOverride: s.EnableTagOverride,
		Meta: map[string]string{"external-source": "nomad"}, Namespace: r.namespace, Partition: r.partition,
	}
	if w := s.Weights; w != nil {
		out.Weights = &model.Weights{Passing: max(w.Passing, 1), Warning: max(w.Warning, 1)}
	}
	out.TaggedAddresses = r.taggedAddresses(s.TaggedAddresses, out.Port)
	if address, isKnown := r.expand(s.Address); isKnown && address != "" {
		out.Address = address
	} else {
		out.Address, r.unknown["its address (judged as none)"] = r.placement.address, true
	}
	if s.Connect != nil && s.Connect.Native {
		out.Connect = &model.Connect{Native: true}
	}
	for _, tag := range s.Tags {
		if tag, isKnown := r.expand(tag); isKnown || !r.placement.omits {
			out.Tags = append(out.Tags, tag)
		}
	}
	for key, value := range s.Meta {
		key, keyIsKnown := r.expand(key)
		value, valueIsKnown := r.expand(value)
		isValidKey := keyIsKnown || r.placement.value != ""
		if isValidKey && (keyIsKnown && valueIsKnown || !r.placement.omits) {
			out.Meta[key] = value
		}
	}
	for i, listed := range s.Checks {
		c := listed.value
		port := strconv.Itoa(r.port(cmp.Or(c.PortLabel, s.PortLabel)))
		out.Checks = append(out.Checks, r.check(fmt.Sprintf("_nomad-check-%s-%d", id, i+1), net.JoinHostPort(cmp.Or(out.Address, "localhost"), port), c))
	}
	r.Snapshot.Entries = append(r.Snapshot.Entries, model.Entry{Service: out, Origin: r.origin})
}

// taggedAddresses gives those without a port the service's. One that depends on placement is left out, or a sample.
func (r *reader) taggedAddresses(written map[string]string, servicePort int) (addresses map[string]model.TaggedAddress) {
	for name, text := range written {
		address, isKnown := r.expand(text)
		tagged := model.TaggedAddress{Address: address, Port: servicePort}
		if host, port, err := net.SplitHostPort(address); !isKnown {
			tagged.Address = r.placement.address
		} else if err == nil {
			tagged.Address = host
			tagged.Port, _ = strconv.Atoi(port) // Nomad refuses what is no number
		}
		if tagged.Address == "" {
			continue
		}
		if addresses == nil {
			addresses = map[string]model.TaggedAddress{}
		}
		addresses[name] = tagged
	}
	return addresses
}

func (r *reader) check(id, target string, c check) model.Check {
	name, _ := r.expand(c.Name)
	path, _ := r.expand(c.Path)
	out := model.Check{
		ID: id, Name: name, Status: c.InitialStatus, Interval: c.Interval.String(), Timeout: c.Timeout.String(),
		TLSSkipVerify: c.TLSSkipVerify, TLSServerName: c.TLSServerName,
		SuccessBeforePassing: c.SuccessBeforePassing, FailuresBeforeWarning: c.FailuresBeforeWarning, FailuresBeforeCritical: c.FailuresBeforeCritical,
	}
	switch strings.ToLower(c.Type) {
	case "http":
		out.HTTP = cmp.Or(c.Protocol, "http") + "://" + target + "/" + strings.TrimPrefix(path, "/")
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
