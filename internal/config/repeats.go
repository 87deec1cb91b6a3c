package config

import (
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/policy-registrar/registrar/core/model"
)

// repeatedKeys warns of each key that an object has twice, of which HCL keeps the last. Its JSON parser refuses them.
func repeatedKeys(file *hcl.File) (warnings []model.Problem) {
	body, isHCL := file.Body.(*hclsyntax.Body)
	if !isHCL {
		return nil
	}
	_ = hclsyntax.VisitAll(body, func(node hclsyntax.Node) hcl.Diagnostics {
		object, ok := node.(*hclsyntax.ObjectConsExpr)
		if !ok {
			return nil
		}
		seen := map[string]bool{}
		for _, item := range object.Items {
			key, _ := item.KeyExpr.Value(nil) // decoding reports a bad one
			if key.Type() != cty.String || !key.IsKnown() || key.IsNull() {
				continue
			}
			if at := item.KeyExpr.Range(); seen[key.AsString()] {
				message := fmt.Sprintf("the key %q is repeated, and only its last value counts", key.AsString())
				warnings = append(warnings, model.Problem{Origin: at.Filename, Line: at.Start.Line, Message: message})
			}
			seen[key.AsString()] = true
		}
		return nil
	})
	slices.SortStableFunc(warnings, func(a, b model.Problem) int { return a.Line - b.Line })
	return warnings
}
