package workload

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

const defaultInterval = 10 * time.Second

// registration wraps a restarter, so that each call of Register is a new one to the monitor.
type registration struct{ model.Restarter }

// entries returns a workload's services, sharing no memory with it.
func (w Workload) entries(resolve resolver) ([]model.Entry, error) {
	template := model.Entry{Origin: w.ID.String(), Provider: w.Provider, Executor: w.Executor, Attributes: map[string]any{}}
	if w.Restarter != nil {
		template.Restarter = &registration{w.Restarter}
	}
	for name, value := range w.Attributes {
		template.Attributes[name] = value
	}
	if w.ID.kind == "task" {
		template.Attributes["allocation"], template.Attributes["task"] = w.ID.name, w.ID.task
	} else {
		template.Attributes[w.ID.kind] = w.ID.name
	}

	var entries []model.Entry
	var errs []error
	for _, s := range w.Services {
		entry, err := w.entry(template, s, resolve)
		if slices.ContainsFunc(entries, func(e model.Entry) bool { return strings.EqualFold(e.Service.ID, entry.Service.ID) }) {
			err = errors.New("another service has the same name and port; give one a Key")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: service %q: %w", w.ID, s.Name, err))
		}
		entries = append(entries, entry)
	}
	return entries, errors.Join(errs...)
}

func (w Workload) entry(entry model.Entry, s Service, resolve resolver) (_ model.Entry, err error) {
	id := strings.TrimRight(strings.Join([]string{w.ID.String(), url.QueryEscape(s.Name), url.QueryEscape(s.Port), url.QueryEscape(s.Key)}, ":"), ":")
	entry.Service = model.Service{
		ID: id, Name: s.Name, Tags: slices.Clone(s.Tags), Meta: maps.Clone(s.Meta), EnableTagOverride: s.EnableTagOverride, Token: s.Token,
	}
	if s.Weights != nil {
		entry.Service.Weights = new(*s.Weights)
	}
	if s.Name == "" {
		return entry, errors.New("it needs a name")
	}
	if entry.Service.Address, entry.Service.Port, err = resolve(s.Port, cmp.Or(s.AddressMode, Auto)); err != nil {
		return entry, err
	}

	for _, c := range s.Checks {
		c.Name, c.Port = cmp.Or(c.Name, string(c.Type)), cmp.Or(c.Port, s.Port)
		check, err := w.check(c, resolve)
		check.ID = id + ":check:" + url.QueryEscape(c.Name)
		if slices.ContainsFunc(entry.Service.Checks, func(other model.Check) bool { return strings.EqualFold(other.ID, check.ID) }) {
			err = errors.New("another check has the same name")
		}
		if err != nil {
			return entry, fmt.Errorf("check %q: %w", c.Name, err)
		}
		entry.Service.Checks = append(entry.Service.Checks, check)
		if c.Restart.Limit > 0 {
			if entry.RestartOn == nil {
				entry.RestartOn = map[string]model.RestartPolicy{}
			}
			entry.RestartOn[check.ID] = c.Restart
		}
	}
	return entry, nil
}

func (w Workload) check(c Check, resolve resolver) (model.Check, error) {
	check := model.Check{Name: c.Name, Type: c.Type, Status: c.InitialStatus, Interval: cmp.Or(c.Interval, defaultInterval).String()}
	if c.Timeout != 0 {
		check.Timeout = c.Timeout.String()
	}
	switch {
	case c.Interval < 0 || c.Timeout < 0 || c.Restart.Limit < 0 || c.Restart.Grace < 0:
		return check, errors.New("its interval, timeout, restart limit and grace cannot be negative")
	case c.Restart.Limit > 0 && w.Restarter == nil:
		return check, errors.New("a restart limit needs a Restarter on the workload")
	case c.Protocol != "" && c.Protocol != "http" && c.Protocol != "https":
		return check, fmt.Errorf("protocol %q is not http or https", c.Protocol)
	case !slices.Contains([]model.CheckType{model.CheckHTTP, model.CheckTCP, model.CheckGRPC, model.CheckScript}, c.Type):
		return check, fmt.Errorf("type %q is not one of http, tcp, grpc, script", c.Type)
	case c.Type != model.CheckScript:
		return probe(check, c, resolve)
	case w.ID.kind == "self":
		return check, errors.New("a process's own services cannot have script checks")
	case w.Executor == nil || len(c.Command) == 0:
		return check, errors.New("a script check needs a Command, and an Executor on the workload")
	}
	check.Args, check.OutputMaxSize = slices.Clone(c.Command), c.OutputMaxSize
	return check, nil
}

func probe(check model.Check, c Check, resolve resolver) (model.Check, error) {
	host, port, err := resolve(c.Port, cmp.Or(c.AddressMode, Host))
	if err != nil {
		return check, err
	} else if port == 0 {
		return check, fmt.Errorf("a %s check needs a port, its own or its service's", c.Type)
	}
	target := net.JoinHostPort(cmp.Or(host, "localhost"), strconv.Itoa(port))
	check.TLSSkipVerify = c.TLSSkipVerify

	switch c.Type {
	case model.CheckTCP:
		check.TCP = target
	case model.CheckGRPC:
		check.GRPC, check.GRPCUseTLS = strings.TrimSuffix(target+"/"+strings.TrimPrefix(c.Path, "/"), "/"), c.Protocol == "https"
	default:
		path, err := url.Parse(c.Path)
		if err != nil || path.IsAbs() || path.Host != "" {
			return check, errors.New(`its path must be such as "/health?full=1", without scheme or host`)
		}
		base := url.URL{Scheme: cmp.Or(c.Protocol, "http"), Host: target, Path: "/"}
		check.HTTP, check.Method, check.Header = base.ResolveReference(path).String(), c.Method, http.Header(c.Header).Clone()
	}
	return check, nil
}
