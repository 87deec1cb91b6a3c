package policy

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/util"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func wantValueOfOPA(t *testing.T, content string, got any) {
	t.Helper()
	var want any
	if err := util.Unmarshal([]byte(content), &want); err == nil && !reflect.DeepEqual(got, want) {
		t.Errorf("%q gave %#v, and in OPA %#v", content, got, want)
	}
}

func TestYAMLHasTheValuesThatItHasInOPA(t *testing.T) {
	for _, content := range []string{
		"a: [1, -2, 1.5, 1.0, 0, 0.0, 0x1F, 0o17, 1_000, +1, 1e+3, 18446744073709551615, 12:30]",
		"a: [yes, no, on, true, False, ~, null, '', '010', 2027-01-02, 2027-01-02T03:04:05Z, <<, 10.0.0.10]",
		"a: [!!str 1, !!int '2', !!float 3, !!binary aGk=, !!timestamp 2027-01-02, ! 5]",
		"80: a\ntrue: b\n1.5: c\n2027-01-02: d\n'<<': e\nempty: {}\nnone: []",
		"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}\nd: {<<: *b, <<: *a}\ne: [*a, {<<: {<<: *b}}]",
		"a: |\n  one\n  two\nb: >-\n  one\n  two\nc:\n- a long text that\n  goes on\n- 'one\n  two'\n- two words # and more",
	} {
		file, err := parseData("data.yaml", nil, []byte(content), &budget{limit: DefaultMaxBytes})
		if err != nil || file.gap != nil {
			t.Errorf("%q is refused: %v %v", content, err, file.gap)
		}
		testenv.Must(t, util.Unmarshal([]byte(content), new(any)))
		wantValueOfOPA(t, content, file.value)
	}
}

func TestYAMLThatHasNoValue(t *testing.T) {
	for content, want := range map[string]string{
		"a: &a [*a]":        "data.yaml:1: nested deeper than the limit of 10000 levels, or an alias holds itself",
		"a: &a {<<: *a}":    "data.yaml:1: nested deeper",
		"a: 1\nb: {<<: 1}":  "data.yaml:2: << takes a map",
		"a: 1\n[b]: 2":      "data.yaml:2: a key must be text",
		"a: 1\nb: .inf":     "data.yaml:2: data cannot hold the number .inf",
		"a: 1\nb: !!int no": "data.yaml:2: the value does not fit its tag",
	} {
		_, err := parseData("data.yaml", nil, []byte(content), &budget{limit: DefaultMaxBytes})
		testenv.WantError(t, err, want)
	}
}

// BenchmarkDataGrowth reports how much longer a load takes with ten times the data. Linear cost gives about 10.
func BenchmarkDataGrowth(b *testing.B) {
	oneFile := func(name, start, item, end string) func(int) []File {
		return func(n int) []File {
			var text strings.Builder
			for i := range n {
				fmt.Fprintf(&text, item, i)
			}
			return []File{{Path: name, Content: []byte(start + text.String() + end)}}
		}
	}
	for name, files := range map[string]func(int) []File{
		"block map": oneFile("data.yaml", "", "k%d: 1\n", ""),
		"flow map":  oneFile("data.yaml", "{", "k%d: 1, ", "}"),
		"comments":  oneFile("data.yaml", "", "# above\nk%d: 1 # beside\n", ""),
		"aliases":   oneFile("data.yaml", "a: &a {x: 1}\n", "k%d: {<<: *a}\n", ""),
		"JSON":      oneFile("data.json", "{", `"k%d": 1,`, `"z": 1}`),
		"folders": func(n int) (files []File) {
			for i := range n {
				files = append(files, File{Path: "data.json", DataPath: []string{"teams", fmt.Sprint(i)}, Content: []byte("[]")})
			}
			return files
		},
	} {
		b.Run(name, func(b *testing.B) {
			load := func(files []File, times int) time.Duration {
				start := time.Now()
				for range times {
					src, err := readSources(Options{Files: files}, false)
					testenv.Must(b, err)
					_, err = compile(src)
					testenv.Must(b, err)
				}
				return time.Since(start) / time.Duration(times)
			}
			small, large := files(8_000), files(80_000)
			var ofSmall, ofLarge time.Duration
			for b.Loop() {
				ofSmall, ofLarge = ofSmall+load(small, 10), ofLarge+load(large, 1)
			}
			b.ReportMetric(float64(ofLarge)/float64(ofSmall), "80k/8k")
		})
	}
}
