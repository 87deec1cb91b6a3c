package baseline

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const sample = header + `baseline {
  version = 1

  service "Billing_API" {
    unseen = true
    known "meta" { message = "meta.team is required" }
    known "naming" { message = "name \"Billing_API\" is no café } # $${x}" }
  }

  service "web" {
    namespace = "shop"
    known "checks" {
      message   = "check \"<check>\" is slow"
      submitted = true
    }
  }
}
`

func parse(t *testing.T, content string) *File {
	t.Helper()
	f, err := Parse(FileName, []byte(content))
	testenv.Must(t, err)
	return f
}

func TestAddingInAnyOrderGivesOneText(t *testing.T) {
	violations := []model.Violation{
		{Service: "web", Namespace: "shop", Hook: "fleet/checks", Message: `check "<check>" is slow`},
		{Service: "Billing_API", Namespace: "default", Hook: "naming", Message: `name "Billing_API" is no café } # ${x}`},
		{Service: "Billing_API", Hook: "meta", Message: "meta.team is required"},
		{Service: "Billing_API", Hook: "fleet/meta", Message: "meta.team is required"},
	}
	unseen := []Name{{Service: "Billing_API", Namespace: "default"}}
	for range 2 {
		var f File
		if changes := f.Add(violations, unseen); len(changes.Added) != 3 || len(changes.Unseen) != 1 {
			t.Errorf("the changes are %+v", changes)
		}
		if again := f.Add(violations, unseen); !again.IsEmpty() || string(f.Bytes()) != sample {
			t.Errorf("after %+v it is:\n%s", again, f.Bytes())
		}
		slices.Reverse(violations)
	}
	if _, diagnostics := hclsyntax.ParseConfig([]byte(sample), "", hcl.InitialPos); diagnostics.HasErrors() {
		t.Errorf("it is no HCL: %v", diagnostics)
	}
}

func utf16(t *testing.T, order unicode.Endianness, content string) string {
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(content)
	testenv.Must(t, err)
	return encoded
}

func TestEveryCutIsAnErrorWithItsLine(t *testing.T) {
	whole := strings.TrimSpace(sample)
	for size := range len(whole) {
		cut := whole[:size]
		line := 1 + strings.Count(strings.TrimSuffix(cut, "\n"), "\n")
		if _, err := Parse("f", []byte(cut)); err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("f:%d: ", line)) {
			t.Errorf("cut at line %d, after %q: %v", line, cut[max(0, size-20):], err)
		}
	}
	wide := utf16(t, unicode.LittleEndian, whole)
	for size := range len(wide) {
		if _, err := Parse("f", []byte(wide[:size])); err == nil || !namesALine.MatchString(err.Error()) {
			t.Errorf("UTF-16 cut after %d bytes: %v", size, err)
		}
	}
}

var namesALine = regexp.MustCompile(`^f:[1-9]\d*: `)

func TestDamage(t *testing.T) {
	const meta = `    known "meta" { message = "meta.team is required" }` + "\n"
	for _, c := range []struct{ old, with, want string }{
		{sample, " \n", "f:1: expected baseline, and the file ends"},
		{sample, sample + sample, "f:22: expected nothing after"},
		{sample, sample + "\x00\x00", "f:20: this line is not text"},
		{"version = 1", "version = 2\n  novel = true", "f:4: it has the version 2"},
		{"version = 1", "version = 0", "f:4: expected 1"},
		{"version = 1", "version = 1\nversion = 1", "f:5: expected service or }"},
		{"version = 1", "", "f:6: expected version"},
		{"unseen = true", "unsen = true", `f:7: expected namespace, unseen, known or }, and found "unsen"`},
		{"unseen = true", `unseen = "false"`, "f:7: expected true or false"},
		{"unseen = true", "unseen = true && false", "f:7: expected namespace"},
		{"unseen = true", "unseen = false\nunseen = true", "f:8: unseen is set twice"},
		{"unseen = true", "/* unseen = true", "f:7: this comment is not closed"},
		{meta, meta + meta, `f:9: service "Billing_API" has this entry already`},
		{meta, "<<<<<<< HEAD\n" + meta + "=======\n>>>>>>> other\n", "f:8: this line marks a merge conflict"},
		{meta, meta + "=======\n", "f:9: this line marks a merge conflict"},
		{meta, `known "meta" {}` + "\n", "f:8: an entry needs"},
		{`"meta"`, `""`, "f:8: an entry needs"},
		{"meta.team", `\d`, "f:8: a backslash"},
		{"meta.team", `\101`, "f:8: a backslash"},
		{"meta.team", "${x}", "f:8: a baseline has no templates; write $${"},
		{"é", "\xe9", "f:9: this line is not text"},
		{`"web"`, `""`, "f:12: a service needs a name"},
		{"\"web\" {\n    namespace = \"shop\"", "\"Billing_API\" {\nnamespace = \"default\"", `f:12: service "Billing_API" is at line 6`},
		{"  }\n\n  service \"web\" {\n", "  service \"web\" {\n", "f:10: expected namespace"},
	} {
		f, err := Parse("f", []byte(strings.Replace(sample, c.old, c.with, 1)))
		if f != nil || err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("with %q: %v, not %s", c.with, err, c.want)
		}
	}
}

func TestWhatEditorsDoChangesNothing(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for _, content := range []string{
		sample, "\ufeff" + sample, crlf, utf16(t, unicode.LittleEndian, crlf), utf16(t, unicode.BigEndian, sample),
		strings.TrimSpace(sample), strings.ReplaceAll(sample, "true\n", "true// why\n\t/* and\nwhy */ # not\n"),
	} {
		if got := string(parse(t, content).Bytes()); got != sample {
			t.Errorf("%q reads as:\n%s", content, got)
		}
	}
}

func TestReadAndWrite(t *testing.T) {
	dir := t.TempDir()
	path, target := filepath.Join(dir, FileName), filepath.Join(dir, "target")
	if f, err := Read(path); err != nil || f.Exists || !f.IsEmpty() {
		t.Errorf("without a file: %+v, %v", f, err)
	}
	testenv.Must(t, os.Symlink(target, path))
	if _, err := Read(path); err == nil {
		t.Error("a link to nothing reads as a baseline")
	}
	if _, err := Read(dir); err == nil {
		t.Error("a folder reads as a baseline")
	}

	testenv.Must(t, os.WriteFile(target, nil, 0o600))
	testenv.Must(t, parse(t, sample).Write(path))
	if info, err := os.Lstat(target); err != nil || info.Mode() != 0o600 || string(testenv.ReadFile(t, target)) != sample {
		t.Errorf("the link's target: %v, %v", info, err)
	}
	if f, err := Read(path); err != nil || !f.Exists || len(f.Known()) != 2 {
		t.Errorf("read back: %+v, %v", f, err)
	}

	testenv.Must(t, os.Truncate(target, 1<<40)) // sparse, and far too large to be read
	if _, err := Read(path); err == nil || !strings.Contains(err.Error(), "larger than the limit") {
		t.Errorf("a huge file: %v", err)
	}
}

// FuzzBaseline takes its input both as a file and as the text of an entry.
func FuzzBaseline(f *testing.F) {
	for _, seed := range []string{
		sample, `"\`, "${a} $${b} $$${c} %{d} %%{e} $%{ 100% $", "a\nb\r\nc\t\x00\x7f", "e\u0301 \u2028 \ufeff \ufffd \U000e0001",
		"\xff\xc3", "\n<<<<<<< x", "*/ # //",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		var made File
		made.put(Entry{Name: NewName("s"+input, input), Hook: "h" + input, Message: input}, len(input)%2 == 0)
		if got := parse(t, string(made.Bytes())); !reflect.DeepEqual(got.entries, made.entries) {
			t.Errorf("%+v came back as %+v", made.entries, got.entries)
		}

		read, err := Parse("f", []byte(input))
		if err != nil && !namesALine.MatchString(err.Error()) {
			t.Errorf("no line in: %v", err)
		} else if err == nil && !bytes.Equal(parse(t, string(read.Bytes())).Bytes(), read.Bytes()) {
			t.Errorf("it changes when it is written again:\n%s", read.Bytes())
		}
	})
}
