// Package scaffold writes new plugin and policy projects.
package scaffold

import (
	"bytes"
	"embed"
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
	project, err := fs.Sub(templates, "templates/"+language)
	if err == nil {
		err = copyFiles(project, dir, name)
	}
	if err == nil && language == "go" {
		err = copyFiles(wasm.GuestSDK(), dir, name)
	}
	return err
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

func copyFiles(from fs.FS, dir, name string) error {
	return fs.WalkDir(from, ".", func(path string, entry fs.DirEntry, err error) error {
		target := filepath.Join(dir, filepath.FromSlash(strings.ReplaceAll(strings.TrimSuffix(path, ".tmpl"), "NAME", identifier(name))))
		if err != nil {
			return err
		} else if entry.IsDir() {
			return os.MkdirAll(target, 0o755)
		}
		content, err := fs.ReadFile(from, path)
		if err != nil {
			return err
		}
		content = bytes.ReplaceAll(content, []byte("{{name}}"), []byte(name))
		content = bytes.ReplaceAll(content, []byte("{{identifier}}"), []byte(identifier(name)))
		return os.WriteFile(target, content, 0o644)
	})
}
