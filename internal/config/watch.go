package config

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/internal/daemon/notify"
)

type watchSyntax struct {
	Name      string         `hcl:"name,label"`
	At        hcl.Range      `hcl:",def_range"`
	Events    *hcl.Attribute `hcl:"events,optional"`
	Services  *hcl.Attribute `hcl:"services,optional"`
	URL       *hcl.Attribute `hcl:"url,optional"`
	TokenFile string         `hcl:"token_file,optional"`
	CAFile    string         `hcl:"ca_file,optional"`
	Command   *hcl.Attribute `hcl:"command,optional"`
	Timeout   *hcl.Attribute `hcl:"timeout,optional"`
	Retries   *hcl.Attribute `hcl:"retries,optional"`
	Queue     *hcl.Attribute `hcl:"queue,optional"`
}

func (l *loader) watches(blocks []watchSyntax) (watches []notify.Settings) {
	for i, w := range blocks {
		if slices.ContainsFunc(blocks[:i], func(other watchSyntax) bool { return other.Name == w.Name }) {
			l.fail(w.At, "another watch is already named %q", w.Name)
		}
		watches = append(watches, l.watch(w))
	}
	return watches
}

func (l *loader) watch(w watchSyntax) notify.Settings {
	s := notify.Settings{
		Name: w.Name, Events: l.names(w.Events), Services: l.patterns(w.Services),
		URL: l.text(w.URL), TokenFile: l.path(w.TokenFile), CAFile: l.path(w.CAFile),
		Command: decode[[]string](l, w.Command), Dir: l.dir,
		Timeout: cmp.Or(l.duration(w.Timeout), 10*time.Second), Retries: 3, Queue: cmp.Or(l.number(w.Queue, 1, 100_000), 1000),
	}
	if w.Retries != nil {
		s.Retries = l.number(w.Retries, 0, 100)
	}
	for _, kind := range s.Events {
		if !slices.Contains(notify.Kinds, kind) {
			l.fail(w.Events.Range, "event %q is not one of %s", kind, strings.Join(notify.Kinds, ", "))
		}
	}
	switch target, err := url.Parse(s.URL); {
	case (w.URL == nil) == (w.Command == nil):
		l.fail(w.At, "watch %q needs either a url or a command", w.Name)
	case w.URL != nil && (err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Host == ""):
		l.fail(w.URL.Range, "url must start with http:// or https://, and name a host")
	case w.Command != nil && s.TokenFile+s.CAFile != "":
		l.fail(w.At, "token_file and ca_file are for a url, and watch %q has a command", w.Name)
	case w.Command != nil && (len(s.Command) == 0 || s.Command[0] == ""):
		l.fail(w.Command.Range, `command must be a program and its arguments, such as ["logger", "-t", "registrar"]`)
	case w.Events != nil && len(s.Events) == 0, w.Services != nil && len(s.Services) == 0:
		l.fail(w.At, "an empty list would match nothing; leave events or services out to match everything")
	}
	return s
}
