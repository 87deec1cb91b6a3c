package promises

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheShapeOfTestResults(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/p.rego", "package registrar.p\ndeny contains \"no\" if input.service.port == 1\n")
	testenv.WriteFile(t, dir+"/p_test.rego", "package p_test\ntest_a if { print(1); false }\n")
	testenv.WriteFile(t, dir+"/p_test.hcl", "case \"a\" {\nservice = { name = \"a\" }\nverdict = \"deny\"\n}\n")
	output := run(t, dir, 1, "test", "--update", "--coverage", "--format=json")
	wantKept(t, "test-json.txt", shapesOf(t, map[string]string{"test": output}))
}
