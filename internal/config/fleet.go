package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/internal/fleet"
)

// ReleasePrefix starts the names of the hooks of a fleet's release.
const ReleasePrefix = "fleet/"

type fleetSyntax struct {
	At            hcl.Range      `hcl:",def_range"`
	Prefix        *hcl.Attribute `hcl:"prefix,optional"`
	Service       *hcl.Attribute `hcl:"service,optional"`
	PublicKeyFile string         `hcl:"public_key_file,optional"`
	AllowUnsigned bool           `hcl:"allow_unsigned,optional"`
	Optional      bool           `hcl:"optional,optional"`
	Coordinator   bool           `hcl:"coordinator,optional"`
}

var (
	prefixPattern  = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)
	servicePattern = regexp.MustCompile(`^[A-Za-z0-9][\w-]*$`)
)

// DefaultFleet returns the settings for a command that has no fleet block.
func DefaultFleet() *fleet.Settings {
	return &fleet.Settings{Prefix: fleet.DefaultPrefix, Service: fleet.DefaultService, ReleaseSize: fleet.DefaultReleaseSize, ReportSize: fleet.DefaultReportSize}
}

func (l *loader) fleet(f fileSyntax) *fleet.Settings {
	s, block := DefaultFleet(), f.Fleet
	if limits := f.Limits; limits != nil {
		s.ReleaseSize, s.ReportSize = cmp.Or(int(l.size(limits.ReleaseSize)), s.ReleaseSize), cmp.Or(int(l.size(limits.ReportSize)), s.ReportSize)
		if s.ReportSize < 4<<10 || s.ReportSize > 256<<10 {
			l.fail(limits.ReportSize.Range, "report_size must be from 4KiB to 256KiB, so that a report fits a transaction")
		}
	}
	if block == nil {
		return nil
	}
	s.Prefix, s.Service = cmp.Or(strings.Trim(l.name(block.Prefix), "/"), s.Prefix), cmp.Or(l.name(block.Service), s.Service)
	s.PublicKeyFile, s.AllowUnsigned, s.Optional, s.Coordinator = l.path(block.PublicKeyFile), block.AllowUnsigned, block.Optional, block.Coordinator
	switch {
	case !prefixPattern.MatchString(s.Prefix):
		l.fail(block.Prefix.Range, "prefix must be letters, digits and _.- with slashes between, such as %q", fleet.DefaultPrefix)
	case !servicePattern.MatchString(s.Service) || strings.EqualFold(s.Service, "consul"):
		l.fail(block.Service.Range, "service must be a name of letters, digits, _ and -, and not Consul's own")
	case (s.PublicKeyFile != "") == s.AllowUnsigned:
		l.fail(block.At, "a fleet needs either public_key_file, or allow_unsigned = true, with which whoever may write the prefix sets every node's policy")
	}
	for _, hook := range slices.Concat(f.Policies, f.Plugins) {
		if strings.HasPrefix(hook.Name, ReleasePrefix) {
			l.fail(hook.At, "%q is a name of the fleet's; its settings belong in the release", hook.Name)
		}
	}
	for _, e := range f.Exempt {
		if strings.HasPrefix(e.Hook, ReleasePrefix) {
			l.fail(block.At, "a member cannot exempt itself from %q; that belongs in the release", e.Hook)
		}
	}
	return s
}

// releaseSyntax is all that a release's file may hold.
type releaseSyntax struct {
	PolicyPaths *hcl.Attribute `hcl:"policy_paths,optional"`
	Policies    []hookSyntax   `hcl:"policy,block"`
	Plugins     []hookSyntax   `hcl:"plugin,block"`
	Exempt      []exemptSyntax `hcl:"exempt,block"`
	Probes      []probeSyntax  `hcl:"probe,block"`
}

// LoadRelease reads the file of a release, whose hooks get the limits of h.
func (h Hooks) LoadRelease(path string) (Hooks, error) {
	var syntax releaseSyntax
	reading, err := decodeFile(path, &syntax, h.WasAccepted)
	if err != nil {
		return h, fmt.Errorf("%w\na release holds only policy_paths, policy, plugin, probe and exempt", err)
	} else if err := reading.RefuseBlank(); err != nil {
		return h, err
	}
	l := &loader{dir: filepath.Dir(path)}
	requireInside := func(a *hcl.Attribute, name string) {
		if isURL(name) || !filepath.IsLocal(name) {
			l.fail(a.Range, "a release can name only files inside its folder, by relative paths")
		}
	}
	for _, name := range l.names(syntax.PolicyPaths) {
		requireInside(syntax.PolicyPaths, name)
	}
	for _, block := range syntax.Plugins {
		if block.Path != nil {
			requireInside(block.Path, l.text(block.Path))
		}
	}
	for _, block := range slices.Concat(syntax.Policies, syntax.Plugins) {
		if block.ParamsFile != nil {
			requireInside(block.ParamsFile, l.text(block.ParamsFile))
		}
	}
	own := l.config(fileSyntax{PolicyPaths: syntax.PolicyPaths, Policies: syntax.Policies, Plugins: syntax.Plugins, Exempt: syntax.Exempt}).Hooks
	h.PolicyPaths, h.Policies, h.Plugins, h.Exemptions = own.PolicyPaths, own.Policies, own.Plugins, own.Exemptions
	h.ParamsFiles, h.ParamOrigins = own.ParamsFiles, nil
	h.Probes, h.BaselinePath = l.releaseProbes(syntax.Probes), baselineBeside(path)
	h.BundleURLs, h.Bundles = nil, Bundles{} // the pointer's signature covers any bundle in it
	return h, Errors(l.diagnostics)
}
