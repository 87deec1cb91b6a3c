package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/bundle"

	"github.com/policy-registrar/registrar/internal/support/text"
)

func (src *sources) readBundle(name string, archive []byte, repeated bool) error {
	if !repeated {
		if err := src.budget.spendBundle(name, archive); err != nil {
			return err
		}
	}
	reader := bundle.NewCustomReader(bundle.NewTarballLoaderWithBaseURL(bytes.NewReader(archive), name)).WithSizeLimitBytes(src.budget.limit)
	if key := src.key; key != nil {
		keys := map[string]*bundle.KeyConfig{"key": {Key: key.Key, Algorithm: cmp.Or(key.Algorithm, "RS256")}}
		reader = reader.WithBundleVerificationConfig(bundle.NewVerificationConfig(keys, "key", key.Scope, nil))
	}
	b, err := reader.Read()
	if err != nil {
		return fmt.Errorf("bundle %s: %w", name, explainBundleError(err))
	}
	for _, file := range b.Modules {
		// Parsed again, so that messages say which bundle a file is in.
		place := name + "/" + strings.TrimPrefix(file.Path, "/")
		version, err := b.RegoVersionForFile(file.Path, ast.RegoV1)
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
		module, err := ast.ParseModuleWithOpts(place, string(text.Decode(file.Raw)), ast.ParserOptions{RegoVersion: version, ProcessAnnotation: true})
		if err != nil {
			return explainErrors(err)
		}
		src.addModule(place, module, repeated)
	}
	if repeated {
		return nil
	}
	src.found.Revisions[name] = b.Manifest.Revision
	if err := src.inspectBundle(name, archive); err != nil {
		return err
	}
	return src.addData(dataFile{path: "bundle " + name, value: b.Data})
}

// inspectBundle looks for what OPA's reader has dropped from an archive that it has accepted.
func (src *sources) inspectBundle(name string, archive []byte) error {
	loader := bundle.NewTarballLoaderWithBaseURL(bytes.NewReader(archive), name)
	for {
		entry, err := loader.NextFile()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("bundle %s: %w", name, err)
		}
		inside := strings.TrimPrefix(path.Clean("/"+entry.Path()), "/")
		file, base := name+"/"+inside, path.Base(inside)
		switch {
		case base == "data.json" || bundle.IsYAMLDataFile(inside):
			var content bytes.Buffer
			if _, err := entry.Read(&content, src.budget.limit); err != nil && !errors.Is(err, io.EOF) {
				return fmt.Errorf("%s: %w", file, err)
			}
			steps := strings.Split(inside, "/")
			data, err := parseData(file, steps[:len(steps)-1], text.Decode(content.Bytes()))
			if err != nil {
				return err
			}
			src.dataFiles = append(src.dataFiles, data) // for its gap; its value comes with the whole bundle's
		case strings.HasPrefix(base, ".") || strings.HasSuffix(base, bundle.RegoExt) || base == bundle.PlanFile:
		case isLoaded(base) || isMisnamed(base):
			src.warn(file, 0, "this file is not loaded: in a bundle, policies end in .rego, and data is named data.json or data.yaml")
		}
	}
}

func explainBundleError(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "verification key not provided"):
		return errors.New("it is signed; set bundles.public_key_file to verify it")
	case strings.Contains(text, v0Symptom):
		return fmt.Errorf("%w\nthis is Rego v0 syntax; convert it with `opa fmt --write --v0-v1`", explainErrors(err))
	}
	return explainErrors(err)
}
