package e2e

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const portPolicy = `package registrar.ports

deny contains "port <22> & \u0001 is taken" if input.service.port == 22

add_tags contains "web" if {
	input.service.port == 80
}
`

func caseForPort(name, port string) string {
	return "case \"" + name + "\" {\n  service = { name = \"a\", port = " + port + " }\n  verdict = \"allow\" # why\n  result  = { tags = [] }\n}\n"
}

func TestUpdateMendsTheChosenCases(t *testing.T) {
	p := newProject(t, "", map[string]string{"p/ports.rego": portPolicy, "p/b_test.HCL": caseForPort("ssh", "22") + caseForPort("web", "80")})
	testenv.WantText(t, p.run(0, "test", "p", "--update", "--run", "ssh"), "UPDATED ssh  (p/b_test.HCL:1)", `verdict: "allow" -> "deny"`, "denied: ", "1 passed (1 updated)")
	testenv.WantText(t, p.run(1, "test", "p"), "FAIL web", "1 passed, 1 failed")
	p.write("p/a_test.REGO", "package registrar.ports_test\ntest_a if data.registrar.ports.deny\n")
	testenv.WantText(t, p.run(1, "test", "p", "--update", "--format=json"), `"updated"`, "result.tags is", "p/a_test.REGO:2: this line cannot fail")
	testenv.WantText(t, p.run(0, "test", "p", "--run", "ssh|web"), "2 passed, 0 failed")
}

func TestThresholdCountsCasesAndOnlyOwnPolicies(t *testing.T) {
	p := newProject(t, "", map[string]string{"p/ports.rego": portPolicy, "p/a_test.hcl": caseForPort("ssh", "22") + caseForPort("web", "80")})
	p.run(0, "policy", "export", "exported")
	got := p.run(0, "test", "p", "exported/library/lib", "--update", "--threshold", "100")
	testenv.WantText(t, got, "100.0%  p/ports.rego")
	if strings.Contains(got, "exported") {
		t.Errorf("the library counts:\n%s", got)
	}
	testenv.WantText(t, p.run(1, "test", "p", "--run", "web", "--threshold", "66.7"), "FAIL coverage", "66.6% of the policies' lines, and --threshold asks for 66.7%")
	for _, bad := range []string{"-1", "101", "NaN", "most", ""} {
		testenv.WantText(t, p.run(2, "test", "p", "--threshold="+bad), "--threshold")
	}
	testenv.WantText(t, p.run(2, "test", "p/a_test.hcl", "--threshold", "1"), "nothing to measure")
}

func TestTestsAsJUnit(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"p/ports.rego":  portPolicy,
		"p/a_test.hcl":  caseForPort(`<a> & \"]]>\u0000`, "22"),
		"p/a_test.rego": "package a_test\ntest_a := true\ntodo_test_b := true\n",
	})
	var got struct {
		Suite struct {
			Tests    int `xml:"tests,attr"`
			Failures int `xml:"failures,attr"`
			Skipped  int `xml:"skipped,attr"`
			Cases    []struct {
				Name    string   `xml:"name,attr"`
				File    string   `xml:"file,attr"`
				Line    int      `xml:"line,attr"`
				Time    *float64 `xml:"time,attr"`
				Failure string   `xml:"failure"`
			} `xml:"testcase"`
		} `xml:"testsuite"`
	}
	testenv.Must(t, xml.Unmarshal([]byte(p.run(1, "test", "p", "--format", "junit")), &got))
	if s := got.Suite; s.Tests != 3 || s.Failures != 1 || s.Skipped != 1 || len(s.Cases) != 3 {
		t.Fatalf("%+v", s)
	}
	c := got.Suite.Cases[2]
	if c.Name != "<a> & \"]]>\uFFFD" || c.File != "p/a_test.hcl" || c.Line != 1 || c.Time == nil || !strings.Contains(c.Failure, "port <22> &") {
		t.Errorf("%+v", c)
	}
}
