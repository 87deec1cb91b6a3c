package report

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// level picks one of three words for a finding: it fails the job, warns, or only informs.
func (o Outcome) level(f finding, fails, warns, informs string) string {
	switch {
	case o.fails(f):
		return fails
	case f.severity == warning:
		return warns
	}
	return informs
}

// writeGitHub writes the workflow commands that GitHub Actions shows on a pull request.
func (o Outcome) writeGitHub(w io.Writer) error {
	data := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	property := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
	var out strings.Builder
	for _, f := range o.findings() {
		var place string
		if f.origin != "" {
			place = fmt.Sprintf("file=%s,line=%d,", property.Replace(filepath.ToSlash(f.origin)), max(f.line, 1))
		}
		fmt.Fprintf(&out, "::%s %stitle=%s::%s\n", o.level(f, "error", "warning", "notice"), place, property.Replace("registrar: "+f.label), data.Replace(f.withService()))
	}
	_, err := fmt.Fprintln(w, out.String()+o.summary())
	return err
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr,omitempty"`
	Time     string      `xml:"time,attr,omitempty"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string      `xml:"name,attr"`
	Class   string      `xml:"classname,attr"`
	File    string      `xml:"file,attr"`
	Line    int         `xml:"line,attr,omitempty"`
	Time    string      `xml:"time,attr,omitempty"`
	Skipped *struct{}   `xml:"skipped"`
	Failure *junitFault `xml:"failure"`
	Error   *junitFault `xml:"error"`
	Output  string      `xml:"system-out,omitempty"`
}

type junitFault struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func (o Outcome) writeJUnit(w io.Writer) error {
	suite := junitSuite{Name: "registrar"}
	add := func(name, origin string, line int, findings []finding) {
		c := junitCase{Name: name, Class: origin, File: origin, Line: line}
		for _, f := range findings {
			c.Output += fmt.Sprintf("%s: %s\n", f.label, model.Problem{Origin: origin, Line: line, Message: f.text()})
		}
		if i := slices.IndexFunc(findings, func(f finding) bool { return f.severity == failure }); i >= 0 {
			c.Error, c.Output = &junitFault{findings[i].text(), c.Output}, ""
			suite.Errors++
		} else if i := slices.IndexFunc(findings, o.fails); i >= 0 {
			c.Failure, c.Output = &junitFault{findings[i].text(), c.Output}, ""
			suite.Failures++
		}
		suite.Tests++
		suite.Cases = append(suite.Cases, c)
	}
	for _, s := range o.Services {
		if s.Entry != nil {
			add(s.ScopedID().String(), s.Entry.Origin, s.Entry.Line, findingsOf(s))
		}
	}
	for _, f := range o.general() {
		add(fmt.Sprintf("%s:%d", cmp.Or(f.origin, "registrar"), f.line), f.origin, f.line, []finding{f})
	}
	return suite.write(w)
}

func (suite junitSuite) write(w io.Writer) error {
	data, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, data)
	}
	return err
}

type object = map[string]any

// sarifBraces keeps a message's braces from being read as placeholders (SARIF 2.1.0, section 3.11.5).
var sarifBraces = strings.NewReplacer("{", "{{", "}", "}}")

// sarif returns a log in SARIF 2.1.0, with a rule for each hook.
func (o Outcome) sarif() object {
	results, used := []object{}, map[string]bool{}
	for _, f := range o.findings() {
		rule := cmp.Or(f.rule, "definition")
		used[rule] = true
		location := url.URL{Path: filepath.ToSlash(f.origin)}
		if filepath.IsAbs(f.origin) {
			location.Scheme = "file"
		}
		result := object{"ruleId": rule, "level": o.level(f, "error", "warning", "note"), "message": object{"text": sarifBraces.Replace(f.withService())}}
		if f.origin != "" {
			result["locations"] = []object{{"physicalLocation": object{
				"artifactLocation": object{"uri": location.String()}, "region": object{"startLine": max(f.line, 1)},
			}}}
		}
		results = append(results, result)
	}
	rules := []object{}
	for _, rule := range slices.Sorted(maps.Keys(used)) {
		rules = append(rules, object{"id": rule})
	}
	return object{
		"version": "2.1.0", "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
		"runs": []object{{"tool": object{"driver": object{"name": "registrar", "rules": rules}}, "results": results}},
	}
}
