package model

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Redacted returns s fit to be shown to people. It lacks its token; a check's header values, body and arguments;
// and the user, password, query values and fragment of any URL.
func (s Service) Redacted() Service { return redactor{}.service(s) }

// Secrets returns the texts that [Service.Redacted] hides, to be hidden where something quotes them.
// It leaves out the token, which no hook sees, and what the service gives away itself.
func (s Service) Secrets() []Secret {
	r := redactor{Finder: &redact.Finder{}}
	shown := r.service(s)
	if len(r.Contents) > 0 {
		isShown := map[string]bool{}
		for word := range redact.Words(string(jsontree.Raw(shown))) {
			isShown[word] = true
		}
		r.Contents = slices.DeleteFunc(r.Contents, func(text string) bool { return isShown[text] })
	}
	return s.asSecrets(slices.Concat(r.Found, r.Contents))
}

// CredentialsOf returns those of the [Service.Secrets] that are header values or parts of URLs. The others are
// hidden only because they may be secret, and a rule may well be about them.
func CredentialsOf(s Service) []Secret {
	r := redactor{Finder: &redact.Finder{}}
	r.service(s)
	return s.asSecrets(r.Found)
}

func (s Service) asSecrets(texts []string) (secrets []Secret) {
	for _, text := range texts {
		if !strings.Contains(s.ID, text) && !strings.Contains(s.Name, text) {
			secrets = append(secrets, Secret(text))
		}
	}
	return secrets
}

// redactor knows the fields that can hold a secret. It changes none of them in place.
type redactor struct {
	*redact.Finder
	// content, unless nil, says what takes the place of a body or an argument.
	content func(text string) string
}

func (r redactor) hideContent(text string) string {
	if text == "" {
		return ""
	} else if r.content != nil {
		return r.content(text)
	}
	return r.Content(text)
}

func (r redactor) service(s Service) Service {
	s.Token, s.Address = "", r.Target(s.Address)
	s.Tags, s.Meta = editList(s.Tags, r.Text), editKeys(editMap(s.Meta, r.Text), r.Text)
	s.TaggedAddresses = editMap(s.TaggedAddresses, func(a TaggedAddress) TaggedAddress {
		return TaggedAddress{Address: r.Target(a.Address), Port: a.Port}
	})
	s.Checks = editEach(s.Checks, r.check)
	if s.Proxy != nil {
		s.Proxy = new(r.proxy(*s.Proxy))
	}
	if sidecar := s.Sidecar(); sidecar != nil {
		return s.WithSidecar(new(r.service(*sidecar)))
	}
	return s
}

func (r redactor) check(c Check) Check {
	c.HTTP, c.TCP, c.UDP, c.GRPC, c.H2PING = r.Target(c.HTTP), r.Target(c.TCP), r.Target(c.UDP), r.Target(c.GRPC), r.Target(c.H2PING)
	c.Name, c.Notes, c.Body, c.Args = r.Text(c.Name), r.Text(c.Notes), r.hideContent(c.Body), r.command(c.Args)
	c.Header = maps.Clone(c.Header)
	for name, values := range c.Header {
		c.Header[name] = editEach(values, r.Whole)
	}
	c.Header = editKeys(c.Header, r.headerName)
	return c
}

// programPath is a first argument that is no whole command line.
var programPath = regexp.MustCompile(`^[\w./\\-]+$`)

// command keeps only the name of the program.
func (r redactor) command(args []string) []string {
	shown := slices.Clone(args)
	for i, arg := range args {
		if i > 0 || !programPath.MatchString(arg) {
			shown[i] = r.hideContent(arg)
		}
	}
	return shown
}

// headerName hides the value in a name that is a whole line, such as "Authorization: Bearer …".
func (r redactor) headerName(name string) string {
	if end := strings.IndexAny(name, ":= "); end >= 0 {
		if value := strings.TrimLeft(name[end:], ":= "); value != "" {
			return strings.TrimSuffix(name, value) + r.Whole(value)
		}
	}
	return name
}

func (r redactor) proxy(p Proxy) Proxy {
	p.LocalServiceAddress, p.Config = r.Target(p.LocalServiceAddress), r.object(p.Config)
	p.Upstreams = editEach(p.Upstreams, func(u Upstream) Upstream {
		u.Config = r.object(u.Config)
		return u
	})
	p.EnvoyExtensions = editEach(p.EnvoyExtensions, func(e EnvoyExtension) EnvoyExtension {
		e.Arguments = r.object(e.Arguments)
		return e
	})
	return p
}

func (r redactor) object(object map[string]any) map[string]any {
	object = maps.Clone(object)
	for name, value := range object {
		object[name] = r.value(value)
	}
	return editKeys(object, r.Text)
}

func (r redactor) value(value any) any {
	switch value := value.(type) {
	case string:
		return r.Text(value)
	case []any:
		return editEach(value, r.value)
	case map[string]any:
		return r.object(value)
	}
	return value
}

func editEach[T any](list []T, edit func(T) T) []T {
	list = slices.Clone(list)
	for i, item := range list {
		list[i] = edit(item)
	}
	return list
}

// editList, editMap and editKeys copy only what they change.
func editList(list []string, edit func(string) string) []string {
	if slices.ContainsFunc(list, func(item string) bool { return edit(item) != item }) {
		return editEach(list, edit)
	}
	return list
}

func editMap[T comparable](original map[string]T, edit func(T) T) map[string]T {
	var edited map[string]T
	for name, value := range original {
		if next := edit(value); next != value {
			if edited == nil {
				edited = maps.Clone(original)
			}
			edited[name] = next
		}
	}
	if edited == nil {
		return original
	}
	return edited
}

// editKeys keeps the last in order of the keys that become one.
func editKeys[T any](original map[string]T, edit func(string) string) map[string]T {
	for name := range original {
		if edit(name) != name {
			edited := make(map[string]T, len(original))
			for _, name := range slices.Sorted(maps.Keys(original)) {
				edited[edit(name)] = original[name]
			}
			return edited
		}
	}
	return original
}
