// Package scaffold writes new plugin and policy projects.
package scaffold

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/wasm"
)

// Templates end in .tmpl, so that no tool takes them for a project.
//
//go:embed all:templates
var templates embed.FS

// sdkPath is the import path of the SDK, of which a Go project has its own copy.
const sdkPath = "github.com/policy-registrar/registrar/wasm/guest"

var namePattern = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)

// Languages returns the languages that there is a template for.
func Languages() []string { return []string{"go", "rust", "assemblyscript"} }

// Write makes a project in dir, which must be new or empty. The last part of dir names the plugin.
func Write(dir, language string) error {
	name := filepath.Base(dir)
	if !slices.Contains(Languages(), language) {
		return fmt.Errorf("--lang %q is not one of %s", language, strings.Join(Languages(), ", "))
	}
	if err := checkProject(dir, name); err != nil {
		return err
	}
	fill := placeholders(name, "{{module}}", modulePath(name, language))
	err := errors.Join(copyTemplate("plugin", dir, fill), copyTemplate(language, dir, fill))
	if err == nil && language == "go" {
		err = copyFiles(wasm.GuestSDK(), dir, placeholders(name, sdkPath, "example.com/"+name+"/guest"))
	}
	return err
}

// modulePath is where a project's build leaves the plugin.
func modulePath(name, language string) string {
	if language == "rust" {
		return "target/wasm32-unknown-unknown/release/" + identifier(name) + ".wasm"
	}
	return name + ".wasm"
}

// placeholders fills in a project's name, and each further pair of a placeholder and its text.
func placeholders(name string, more ...string) *strings.Replacer {
	return strings.NewReplacer(append([]string{"{{name}}", name, "{{identifier}}", identifier(name)}, more...)...)
}

func checkProject(dir, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("the name %q must be lower-case letters, digits, - and _, and start with a letter", name)
	}
	if existing, _ := os.ReadDir(dir); len(existing) > 0 {
		return fmt.Errorf("%s exists and is not empty", dir)
	}
	return nil
}

// identifier is a name as Rust and Rego take it.
func identifier(name string) string { return strings.ReplaceAll(name, "-", "_") }

func copyTemplate(template, dir string, fill *strings.Replacer) error {
	files, err := fs.Sub(templates, "templates/"+template)
	if err != nil {
		return err
	}
	return copyFiles(files, dir, fill)
}

func copyFiles(from fs.FS, dir string, fill *strings.Replacer) error {
	return fs.WalkDir(from, ".", func(path string, entry fs.DirEntry, err error) error {
		target := filepath.Join(dir, filepath.FromSlash(strings.ReplaceAll(strings.TrimSuffix(path, ".tmpl"), "NAME", fill.Replace("{{identifier}}"))))
		if err != nil {
			return err
		} else if entry.IsDir() {
			return os.MkdirAll(target, 0o755)
		}
		content, err := fs.ReadFile(from, path)
		if err != nil {
			return err
		}
		return os.WriteFile(target, []byte(fill.Replace(string(content))), 0o644)
	})
}
