package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/bundle"

	"github.com/policy-registrar/registrar/internal/support/text"
)

// maxFileBytes bounds a file in a bundle, which may come from the network.
const maxFileBytes = 16 << 20

func (src *sources) readBundle(name string, archive []byte, repeated bool) error {
	reader := bundle.NewCustomReader(bundle.NewTarballLoaderWithBaseURL(bytes.NewReader(archive), name)).WithSizeLimitBytes(maxFileBytes)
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
		path := name + "/" + strings.TrimPrefix(file.Path, "/")
		version, err := b.RegoVersionForFile(file.Path, ast.RegoV1)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		module, err := ast.ParseModuleWithOpts(path, string(text.Decode(file.Raw)), ast.ParserOptions{RegoVersion: version, ProcessAnnotation: true})
		if err != nil {
			return explainErrors(err)
		}
		src.addModule(path, module, repeated)
	}
	if repeated {
		return nil
	}
	return mergeData(src.data, b.Data, "bundle "+name+": data")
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
