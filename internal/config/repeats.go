package config

import (
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// repeatedKeys has an error for each object with a key twice, of which HCL keeps the last. Its JSON parser refuses them.
func repeatedKeys(file *hcl.File) hcl.Diagnostics {
	body, isHCL := file.Body.(*hclsyntax.Body)
	if !isHCL {
		return nil
	}
	return hclsyntax.VisitAll(body, func(node hclsyntax.Node) hcl.Diagnostics {
		object, ok := node.(*hclsyntax.ObjectConsExpr)
		if !ok {
			return nil
		}
		lines := map[string]int{}
		for _, item := range object.Items {
			key, _ := item.KeyExpr.Value(nil) // decoding reports a bad one
			key, err := convert.Convert(key, cty.String)
			if err != nil || !key.IsKnown() || key.IsNull() {
				continue
			}
			name, at := key.AsString(), item.KeyExpr.Range()
			if first, isRepeated := lines[name]; isRepeated {
				message := fmt.Sprintf("the key %q is repeated, so its value of line %d would be dropped", name, first)
				return hcl.Diagnostics{{Severity: hcl.DiagError, Summary: message, Subject: &at}}
			}
			lines[name] = at.Start.Line
		}
		return nil
	})
}
