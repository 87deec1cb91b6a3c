package docker

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/network"

	"github.com/policy-registrar/registrar/core/model"
)

// ownKeys are read by this source, and so are not meta. Neither is any check_* key.
var ownKeys = []string{"id", "name", "ignore", "tags", "ip", "network", "weights_passing", "weights_warning", "enable_tag_override"}

func (s *Source) entry(r *record, c candidate) (entry model.Entry, warnings []string, err error) {
	entry = model.Entry{Origin: r.origin(), Attributes: attributesOf(r)}
	service := &entry.Service
	service.ID, service.Name = c.id, c.name
	if service.Address, service.Port, err = s.endpoint(r, c); err != nil {
		return entry, nil, err
	}

	var extra strings.Builder
	if err := s.tags.Execute(&extra, r.InspectResponse); err != nil {
		return entry, nil, err
	}
	service.Tags = slices.Concat(splitTags(c.values["tags"]), splitTags(extra.String()))
	if c.port.Proto() == network.UDP {
		service.Tags = append(service.Tags, "udp")
	}
	service.Meta, warnings = metaOf(c.settings)
	service.EnableTagOverride = c.flag("enable_tag_override")
	if c.values["weights_passing"]+c.values["weights_warning"] != "" {
		service.Weights = &model.Weights{Passing: c.number("weights_passing", 1), Warning: c.number("weights_warning", 1)}
	}

	warnings = append(warnings, s.addChecks(&entry, r, c.settings)...)
	return entry, warnings, errors.Join(c.errs...)
}

// isMeta reports whether a key means nothing to this source, and so is for meta.
func isMeta(key string) bool {
	return !slices.Contains(ownKeys, key) && !strings.HasPrefix(key, "check_")
}

func metaOf(set *settings) (meta map[string]string, warnings []string) {
	meta = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(set.values)) {
		if !isMeta(key) {
			continue
		}
		alone := model.Service{Name: "any", Meta: map[string]string{key: set.values[key]}}
		if err := alone.WithDefaults().Validate(); err != nil {
			warnings = append(warnings, fmt.Sprintf("SERVICE_%s is left out: %s", strings.ToUpper(key), err))
			continue
		}
		meta[key] = set.values[key]
	}
	if len(set.leftOut) > 0 {
		names := strings.Join(slices.Sorted(slices.Values(set.leftOut)), ", ")
		warnings = append(warnings, "variables are left out of meta, since meta_from_env does not name them: "+names)
	}
	return meta, warnings
}

// mayBecomeMeta reports whether the operator has asked for the variable with a key.
func (s *Source) mayBecomeMeta(key string) bool {
	return slices.ContainsFunc(s.opts.MetaFromEnv, func(pattern string) bool {
		matches, _ := path.Match(strings.TrimPrefix(strings.ToLower(pattern), "service_"), key) // New has checked it
		return matches
	})
}

// attributesOf never includes the environment, which is where secrets are.
func attributesOf(r *record) map[string]any {
	labels, networks := map[string]string{}, map[string]map[string]string{}
	maps.Copy(labels, r.Config.Labels)
	for name, endpoint := range r.NetworkSettings.Networks {
		if endpoint != nil {
			networks[name] = map[string]string{"ipv4": addressText(endpoint.IPAddress), "ipv6": addressText(endpoint.GlobalIPv6Address)}
		}
	}
	return map[string]any{"name": r.name(), "image": r.Config.Image, "labels": labels, "networks": networks}
}
