package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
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
	loader := &bundleLoader{DirectoryLoader: bundle.NewTarballLoaderWithBaseURL(bytes.NewReader(archive), name), name: name, src: src}
	if repeated {
		loader.src = &sources{budget: budget{limit: src.budget.limit}, skipsData: src.skipsData} // all that it finds is known
	}
	reader := bundle.NewCustomReader(loader).WithSizeLimitBytes(math.MaxInt64 - 1) // the budget has bounded each file
	if src.skipsData {
		reader = reader.WithSkipBundleVerification(true) // a signature covers the data too
	} else if key := src.key; key != nil {
		keys := map[string]*bundle.KeyConfig{"key": {Key: key.Key, Algorithm: cmp.Or(key.Algorithm, "RS256")}}
		reader = reader.WithBundleVerificationConfig(bundle.NewVerificationConfig(keys, "key", key.Scope, nil))
	}
	b, err := reader.Read()
	if loader.refusal != nil {
		return loader.refusal
	} else if err != nil {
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
	return src.addData(dataFile{path: "bundle " + name, value: b.Data})
}

// bundleLoader holds each file of an archive to the limits before OPA's reader gets it, and
// notes what that reader would drop.
type bundleLoader struct {
	bundle.DirectoryLoader
	name string
	src  *sources
	// refusal is why it has stopped the reader.
	refusal error
}

func (l *bundleLoader) NextFile() (*bundle.Descriptor, error) {
	entry, err := l.DirectoryLoader.NextFile()
	for err == nil && l.src.skipsData && isBundleData(entry.Path()) {
		entry, err = l.DirectoryLoader.NextFile()
	}
	if err != nil {
		return nil, err
	}
	var raw bytes.Buffer
	if _, err := entry.Read(&raw, l.src.budget.limit); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var content []byte
	content, l.refusal = l.inspect(strings.TrimPrefix(path.Clean("/"+entry.Path()), "/"), raw.Bytes())
	return bundle.NewDescriptor(entry.URL(), entry.Path(), bytes.NewBuffer(content)), l.refusal
}

func isBundleData(file string) bool {
	return path.Base(file) == "data.json" || bundle.IsYAMLDataFile(file)
}

// inspect returns a file as OPA is to read it. YAML becomes JSON, which OPA parses in linear
// time. A signature still holds, since it covers the value and not the text.
func (l *bundleLoader) inspect(inside string, raw []byte) ([]byte, error) {
	file, base := l.name+"/"+inside, path.Base(inside)
	switch {
	case isBundleData(inside):
		steps := strings.Split(inside, "/")
		data, err := parseData(file, steps[:len(steps)-1], text.Decode(raw), &l.src.budget)
		if err == nil && !json.Valid(raw) {
			raw, err = json.Marshal(data.value)
		}
		data.value = nil // it comes with the whole bundle's
		l.src.dataFiles = append(l.src.dataFiles, data)
		return raw, err
	case strings.HasSuffix(base, bundle.RegoExt):
		return raw, l.src.checkRegoText(file, string(text.Decode(raw)))
	case strings.HasSuffix(base, bundle.ManifestExt) || bundle.IsSignaturesFile(inside):
		if !json.Valid(raw) {
			return nil, jsonError(file, raw)
		}
		return raw, l.src.budget.take(file, 0, jsonCost(raw))
	case base == "patch.json":
		return raw, l.src.budget.take(file, 0, jsonCost(raw))
	case !strings.HasPrefix(base, ".") && base != bundle.PlanFile && (isLoaded(base) || isMisnamed(base)):
		l.src.warn(file, 0, "this file is not loaded: in a bundle, policies end in .rego, and data is named data.json or data.yaml")
	}
	return raw, nil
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
