package policies_test

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestUnderStockOPA(t *testing.T) {
	opa := testenv.Tool(t, "opa")
	testenv.WantText(t, testenv.Run(t, ".", nil, opa, "test", "--coverage", "--threshold", "100", "--timeout", "2m", "."), `"not_covered_lines": 0`)
	testenv.Run(t, ".", nil, opa, "fmt", "--fail", "--list", ".")
	testenv.Run(t, ".", nil, opa, "check", "--strict", ".")
}
