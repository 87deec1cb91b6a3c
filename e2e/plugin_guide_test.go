package e2e

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// trailingComment is the end of a command's line. In the plugin guide, it names the one language that the line is for.
var trailingComment = regexp.MustCompile(` +# (.*)$`)

// pluginAuthor follows docs/plugins.md in one language, with a real agent. Only the gateway's port differs from the page's.
type pluginAuthor struct {
	*project
	language string
	// typed has the commands that have been run.
	typed []string
}

// followPluginGuide leaves the author in the project's folder, with the fixed plugin built.
func followPluginGuide(t *testing.T, language string) *pluginAuthor {
	a := &pluginAuthor{project: newProject(t, testenv.Consul(t, testenv.AgentOptions{}).Address, nil), language: language}
	a.env = append(a.env, "CHECKPOINT_DISABLE=1", "GOCACHE="+strings.TrimSpace(testenv.Run(t, a.dir, nil, "go", "env", "GOCACHE")))
	a.env = append(a.env, testenv.Toolchain(t, language)...)
	path := strings.TrimSpace(a.shell(`echo "$PATH"`))
	a.env = append(a.env, "PATH="+filepath.Dir(binary)+":"+path+":"+filepath.Dir(testenv.Tool(t, "consul")))

	_, guide, _ := strings.Cut(testenv.Page(t, "plugins.md"), "\n## Start one\n")
	guide, _, _ = strings.Cut(guide, "\n## The Go SDK\n")
	guide = strings.ReplaceAll(guide, "127.0.0.1:8501", testenv.FreeAddress(t))
	for _, block := range fencedBlock.FindAllStringSubmatch(guide, -1) {
		kind, text := block[1], block[2]
		switch addition, isAddition := strings.CutPrefix(text, "# Add to registrar.hcl\n"); {
		case kind == "sh":
			a.typeLines(text)
		case kind == "console":
			a.replay(text)
		case kind == "diff":
			a.edit(text)
		case isAddition:
			a.write("registrar.hcl", a.read("registrar.hcl")+addition)
		default:
			t.Fatalf("nothing runs this block:\n%s", text)
		}
	}
	return a
}

func (a *pluginAuthor) read(name string) string { return string(testenv.ReadFile(a.t, a.path(name))) }

func (a *pluginAuthor) typeLines(script string) {
	for line := range strings.SplitSeq(script, "\n") {
		if comment := trailingComment.FindStringSubmatch(line); line == "" || comment != nil && comment[1] != a.language {
			continue
		}
		command := trailingComment.ReplaceAllString(line, "")
		if folder, ok := strings.CutPrefix(command, "cd "); ok {
			a.dir = a.path(folder)
		} else if daemon, ok := strings.CutSuffix(command, " &"); ok {
			testenv.Start(a.t, a.dir, a.env, "sh", "-c", "exec "+daemon).AwaitLog(a.t, "started", 1)
		} else {
			a.shell(command)
			a.typed = append(a.typed, command)
		}
	}
}

// typeTheRest runs the commands of a script that the guide has not, which spares builds.
func (a *pluginAuthor) typeTheRest(script string) (output string) {
	for line := range strings.SplitSeq(script, "\n") {
		if command := trailingComment.ReplaceAllString(line, ""); !slices.Contains(a.typed, command) {
			output += a.shell(command)
		}
	}
	return output
}

// replay wants each command to print what the page shows, where … is any text. The daemon writes its log and
// reloads in its own time, so commands that depend on that are tried again, as a reader would.
func (a *pluginAuthor) replay(session string) {
	for _, step := range strings.Split("\n"+strings.TrimSpace(session), "\n$ ")[1:] {
		command, shown, _ := strings.Cut(step, "\n")
		want := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(shown), "…", ".*") + "$")
		var output string
		testenv.Poll(func() bool {
			shell := testenv.Start(a.t, a.dir, a.env, "sh", "-c", "exec 2>&1; "+command)
			shell.Wait()
			output = strings.TrimSpace(shell.Stdout())
			return want.MatchString(output) || strings.HasPrefix(command, "registrar ")
		})
		if !want.MatchString(output) {
			a.t.Fatalf("%s prints\n%s\nand the page shows\n%s", command, output, shown)
		}
	}
}

// edit applies the one part of a diff whose file the project has.
func (a *pluginAuthor) edit(diff string) {
	for _, part := range strings.Split("\n"+diff, "\n--- ")[1:] {
		name, change, _ := strings.Cut(part, "\n")
		if found, _ := filepath.Glob(a.path(name)); len(found) == 0 {
			continue
		}
		var before, after string
		for line := range strings.SplitSeq(strings.TrimSuffix(change, "\n"), "\n") {
			if line[0] != '+' {
				before += line[1:] + "\n"
			}
			if line[0] != '-' {
				after += line[1:] + "\n"
			}
		}
		testenv.WantText(a.t, a.read(name), before)
		a.write(name, strings.Replace(a.read(name), before, after, 1))
		return
	}
	a.t.Fatalf("the project has no file of this diff:\n%s", diff)
}
