package hookset

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

// ReadParams returns hooks with each params_file laid under its block's params, key by key.
// It reads nothing for hooks that it has returned.
func ReadParams(h config.Hooks) (config.Hooks, error) {
	if len(h.ParamsFiles) == 0 || h.ParamOrigins != nil {
		return h, nil
	}
	h.Policies, h.Plugins, h.ParamOrigins = maps.Clone(h.Policies), slices.Clone(h.Plugins), map[string]map[string]string{}
	reader := policy.ParamsReader{MaxBytes: h.PolicySize, WasAccepted: h.WasAccepted}
	var errs []error
	read := func(kind hooks.Kind, name string, mode hooks.Mode, inBlock map[string]any) map[string]any {
		if h.ParamsFiles[name] == "" {
			return inBlock
		}
		params, origins, err := reader.Read(h.ParamsFiles[name])
		if err != nil {
			if mode != hooks.Off { // turning a hook off must work even if its file is broken
				errs = append(errs, fmt.Errorf("the params_file of %s %q: %w", kind, name, err))
			}
			return inBlock
		}
		for key, value := range inBlock {
			params[key] = value
			delete(origins, key)
		}
		h.ParamOrigins[name] = origins
		return params
	}
	for _, name := range slices.Sorted(maps.Keys(h.Policies)) {
		p := h.Policies[name]
		p.Params = read(hooks.Policy, name, p.Mode, p.Params)
		p.ParamOrigins = h.ParamOrigins[name]
		h.Policies[name] = p
	}
	for i, p := range h.Plugins {
		h.Plugins[i].Params = read(hooks.Plugin, p.Name, p.Mode, p.Params)
	}
	return h, errors.Join(errs...)
}

// withParamsFile names the file in a plugin's refusal of its parameters.
func withParamsFile(err error, path string) error {
	if _, isRefusal := errors.AsType[*wasm.ConfigureError](err); isRefusal && path != "" {
		return fmt.Errorf("%w (its params_file is %s)", err, path)
	}
	return err
}

// keepsPluginParamsOf fails if a key of a params_file has changed its type under a module that has not changed.
// What a plugin reads is not known, so anything finer is for the plugin itself to refuse.
func (p *part) keepsPluginParamsOf(before *part) error {
	var errs []error
	for _, plugin := range p.plugins {
		info := plugin.Info()
		origins := p.paramOrigins[info.Name]
		i := slices.IndexFunc(before.plugins, func(old *wasm.Plugin) bool { return old.Info().Name == info.Name && old.Info().SHA256 == info.SHA256 })
		if i < 0 || len(origins) == 0 {
			continue
		}
		was, is := paramsOf(before.plugins[i]), paramsOf(plugin)
		for _, key := range slices.Sorted(maps.Keys(origins)) {
			if was[key] != nil && reflect.TypeOf(was[key]) != reflect.TypeOf(is[key]) {
				errs = append(errs, fmt.Errorf("%s: %q would change its type under plugin %q, which has not changed. "+
					"If that is meant, set it in the block's params for one load", origins[key], key, info.Name))
			}
		}
	}
	return errors.Join(errs...)
}

func paramsOf(plugin *wasm.Plugin) (params map[string]any) {
	_ = json.Unmarshal(plugin.Hook().Params, &params) // they are an object, or empty
	return params
}
