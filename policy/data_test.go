package policy_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

const blocks = `deny contains "no" if input.service.name in data.org.blocked` + "\n"

// warningsOf returns one line for each warning of a load that must succeed.
func warningsOf(t *testing.T, opts policy.Options) string {
	t.Helper()
	var lines []string
	opts.Found = func(found policy.Findings) {
		for _, w := range found.Warnings {
			lines = append(lines, w.String())
		}
	}
	_, err := policy.Load(t.Context(), opts)
	testenv.Must(t, err)
	return strings.Join(lines, "\n")
}

func asBundle(t *testing.T, f files) policy.Options {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipped)
	for name, content := range f {
		testenv.Must(t, writer.WriteHeader(&tar.Header{Name: "./" + name, Size: int64(len(content)), Mode: 0o644}))
		_, err := writer.Write([]byte(content))
		testenv.Must(t, err)
	}
	testenv.Must(t, writer.Close())
	testenv.Must(t, zipped.Close())
	return policy.Options{Bundles: map[string][]byte{"p": archive.Bytes()}}
}

func TestDataThatSaysLessThanItsFile(t *testing.T) {
	for _, tc := range []struct{ name, content, want string }{
		{"data.yaml", "", ":1: the file holds no data"},
		{"data.yaml", "# later\n", ":1: the file holds no data"},
		{"data.yaml", "---\n", ":1: the file holds no data"},
		{"data.json", "null", ":1: the file holds no data"},
		{"data.json", "{\"blocked\": [\"web\"],\n\"blocked\": []}", `:2: the key "blocked" is repeated`},
		{"data.json", "{\"blocked\": [], \"a\": [{\"b\": 1,\n\n\"\\u0062\": 2}]}", `:3: the key "b" is repeated`},
		{"data.yaml", "blocked: [web]\n\"blocked\": []\n", `:2: the key "blocked" is repeated`},
		{"data.yaml", "blocked: []\na:\n- b: 1\n  b: 2\n", `:4: the key "b" is repeated`},
		{"data.yaml", "blocked: []\n1: a\n\"1\": b\n", `:3: the key "1" is repeated`},
		{"data.yaml", "&k blocked: [web]\n*k : []\n", `:2: the key "blocked" is repeated`},
		{"data.yaml", "blocked:\n- db\n  web\n", ":2: this item runs on into the next line"},
		{"data.yaml", "blocked:\n- é\n  - web\n", ":2: this item runs on"},
		{"data.yaml", "blocked: [\n  db\n  web]\n", ":2: this item runs on"},
		{"data.yaml", "blocked:\n- !web\n", ":2: YAML reads what starts with ! as a tag"},
		{"data.yaml", "blocked: [0755]", ":1: YAML reads 0755 as the number 493"},
		{"data.yaml", "blocked: [123456789012345678901234]", ":1: YAML reads 123456789012345678901234 as the number"},
		{"data.yaml", "blocked: {1.0: a}", ":1: YAML reads the key 1.0 as 1"},
		{"data.yaml", "a: 1\n---\nblocked: [web]\n", ":3: only the first YAML document is read"},
	} {
		for form, options := range map[string]func(*testing.T, files) policy.Options{"folder": inFolder, "bundle": asBundle} {
			t.Run(form+tc.want, func(t *testing.T) {
				_, err := policy.Load(t.Context(), options(t, and(shop(blocks), "org/"+tc.name, tc.content)))
				testenv.WantError(t, err, "p/org/"+tc.name+tc.want)
				unread := and(and(shop(blocks), "org/data.yaml", "blocked: []"), "other/"+tc.name, tc.content)
				testenv.WantText(t, warningsOf(t, options(t, unread)), "p/other/"+tc.name+tc.want)
			})
		}
	}
}

func TestDataErrors(t *testing.T) {
	for content, want := range map[string]string{
		"":                                    ":1: the file holds no data",
		"{\n\"blocked\": [\"a\" \"web\"]}":    ":2: not JSON: invalid character",
		"{\n\"blocked\": [\n":                 ":2: not JSON: unexpected end",
		"{\"blocked\": [\n// ours\n\"web\"]}": ":2: not JSON",
		"{\"blocked\": [80 443]}":             ":1: not JSON",
		"{\"blocked\": [\"web\",\n]}":         ":2: not JSON: invalid character ']'",
		"blocked: [web]":                      ":1: not JSON",
		"Not Found":                           ":1: not JSON",
		"{\"blocked\": [\"caf\xe9\"]}":        ":1: this line is not text in UTF-8",
	} {
		_, err := policy.Load(t.Context(), inFolder(t, and(shop(blocks), "org/data.json", content)))
		testenv.WantError(t, err, "p/org/data.json"+want)
	}
	_, err := policy.Load(t.Context(), inFolder(t, and(and(and(shop(blocks), "a.yaml", "org: {x: 1}"), "b.yaml", "org: {blocked: []}"), "org/c.yaml", "blocked: [web]")))
	testenv.WantError(t, err, "p/org/c.yaml: data.org.blocked is also set by p/b.yaml")

	_, err = policy.Load(t.Context(), inFolder(t, and(shop(denies), "later.rego", "# later\n")))
	testenv.WantError(t, err, "p/later.rego")

	for _, options := range []func(*testing.T, files) policy.Options{inFolder, asBundle} {
		_, err = policy.Load(t.Context(), options(t, shop("# METADATA\n# custom:\n"+strings.Repeat("#   a: 1\n", 10_000)+denies)))
		testenv.WantError(t, err, "p/shop.rego:2: this METADATA is larger than the limit")
	}

	opts := inFolder(t, shop(denies))
	testenv.Must(t, os.Symlink(os.DevNull, "p/data.json"))
	_, err = policy.Load(t.Context(), opts)
	testenv.WantError(t, err, "p/data.json: not a regular file")
}

// loadResult is the errors of a load, or else its warnings.
func loadResult(t *testing.T, opts policy.Options) string {
	t.Helper()
	if _, err := policy.Load(t.Context(), opts); err != nil {
		return err.Error()
	}
	if warnings := warningsOf(t, opts); warnings != "" {
		return "warning: " + warnings
	}
	return ""
}

func TestDataThatDoesNotExist(t *testing.T) {
	withOrg := func(rules string) files { return and(shop(rules), "org/data.yaml", "blocked: [web]\nlater:\n") }
	const missing = " does not exist: no data file and no rule gives it"
	const optional = missing + "; if it is optional, read it with object.get, or as the value of a rule with a default"
	for _, tc := range []struct {
		files files
		want  string
	}{
		{withOrg(blocks), ""},
		{withOrg(`deny contains "no" if data.org.blocked[0] == data.org[input.service.name][0]`), ""},
		{withOrg(`deny contains "no" if object.get(data.org, "extra", false)`), ""},
		{withOrg("h if data.mock.x\ndeny contains \"no\" if h with data.mock as {}"), ""},
		{withOrg("unused := data.nothing\n" + blocks), ""},
		{and(withOrg("deny contains data.registrar.lib.h.by.web"), "h.rego", "package registrar.lib.h\nby[n] := \"no\" if some n in data.org.blocked"), ""},
		{and(shop(blocks), "org/data.yaml", "a: &a {x: 1}\nb: {<<: *a, x: 2}\nblocked: []\n---\n"), ""},
		{and(and(and(withOrg(blocks), "data.json.bak", ""), "notes.txt", ""), "shop.rego~", ""), ""},
		{withOrg("default more := []\nmore := data.extra.names\ndeny contains 1 if input.service.name in more"), ""},
		{withOrg("more := data.extra if true else := {}\ndeny contains 1 if input.service.name in more.names"), ""},
		{withOrg("default more := {}\nmore := data.extra\ndeny contains 1 if { m := more; m.names }"), ""},
		{withOrg("defaults := {\"on\": false}\nh if data.extra.x\ndeny contains 1 if { input.params.on; h; data.extra.y }"), ""},
		{withOrg("deny contains 1 if { data.org.later != null; input.service.port > data.org.later }"), ""},

		{withOrg("\ndeny contains 1 if input.service.name in data.ogr.blocked"), "p/shop.rego:3: data.ogr.blocked" + missing + `; did you mean "org"?`},
		{withOrg("import data.org\ndeny contains 1 if not org.blokced[input.service.name]"), "p/shop.rego:3: data.org.blokced" + missing + `; did you mean "blocked"?`},
		{withOrg("o := data.org\ndeny contains 1 if o.x"), "p/shop.rego:3: data.org.x" + optional},
		{withOrg("default o := {}\no := data.org\ndeny contains 1 if o.x"), "p/shop.rego:4: data.org.x" + optional},
		{withOrg("default h := false\nh if 1 in data.extra\ndeny contains 1 if h"), "p/shop.rego:3: data.extra" + optional},
		{withOrg("default h := []\nh := data.extra\ndeny contains 1 if h == data.extra"), "p/shop.rego:4: data.extra" + optional},
		{withOrg("deny contains 1 if not data.extra.off"), "p/shop.rego:2: data.extra.off" + optional},
		{withOrg(`deny contains 1 if object.get(data.extra, "x", true)`), "p/shop.rego:2: data.extra" + optional},
		{withOrg("defaults := {\"on\": true}\ndeny contains 1 if { input.params.on; data.extra }"), "p/shop.rego:3: data.extra" + optional},
		{withOrg("deny contains 1 if {\no := data.org\nevery n in o.x { n }\n}"), "p/shop.rego:4: data.org.x" + optional},
		{withOrg("deny contains 1 if 1 in data.org.later"), "p/shop.rego:2: data.org.later is null; for nothing on purpose, write [] or {}"},
		{and(shop("deny contains 1 if data.registrar.lib.h.bda"), "h.rego", "package registrar.lib.h\nbad := true"), "p/shop.rego:2: data.registrar.lib.h.bda" + optional},
		{and(shop("deny contains 1 if data.h.bad"), "h.rego", "package h\nbad if data.x"), "p/h.rego:2: data.x" + optional},
		{withOrg("h := data.org.x\nset.port := 1 if input.service.port == 2\nelse := h"), "p/shop.rego:2: data.org.x" + optional},
		{and(shop(blocks), "org.json", `{"blocked": []}`), "p/shop.rego:2: data.org.blocked" + missing + `; only folders name data, so move p/org.json into a folder "org"`},
		{withOrg("default h := []\nh := data.ogr\ndeny contains 1 if 1 in h"), `warning: p/shop.rego:3: data.ogr does not exist, so its rule has the other value; did you mean "org"?`},
	} {
		if got := loadResult(t, inFolder(t, tc.files)); got != tc.want {
			t.Errorf("%q\n got %s\nwant %s", tc.files, got, tc.want)
		}
	}
}

func TestRegoTestsMayBringTheData(t *testing.T) {
	const test = "package registrar.shop\ntest_it if count(deny) == 1 with input.service.name as \"web\""
	_, err := policy.Test(t.Context(), policy.TestOptions{Options: inFolder(t, and(shop(blocks), "shop_test.rego", test))})
	testenv.WantError(t, err, "data.org.blocked does not exist")
	mocked := and(shop(blocks), "shop_test.rego", test+` with data.org as {"blocked": ["web"]}`)
	report, err := policy.Test(t.Context(), policy.TestOptions{Options: inFolder(t, mocked)})
	if err != nil || len(report.Results) != 1 || !report.Results[0].Passed {
		t.Errorf("it gave %v and %v", report, err)
	}
}

func TestWarnings(t *testing.T) {
	testenv.WantText(t, warningsOf(t, inFolder(t, and(shop(denies), "more.rego", "package registrar.shop\n# deny contains 1"))), "p/more.rego:1: the file has no rule; is it cut off?")
	for _, name := range []string{"data.jsonc", "data.toml", "more.rego.txt", "org.ymal"} {
		testenv.WantText(t, warningsOf(t, inFolder(t, and(shop(denies), name, "{}"))), "p/"+name+": this file is not loaded")
	}
	testenv.WantText(t, warningsOf(t, asBundle(t, and(shop(denies), "org.json", "{}"))), "p/org.json: this file is not loaded")

	off := inFolder(t, shop(blocks))
	off.Policies = map[string]policy.Config{"shop": {Settings: hooks.Settings{Mode: hooks.Off}}}
	if got := warningsOf(t, off); got != "" {
		t.Errorf("a policy that is off gave %s", got)
	}
}
