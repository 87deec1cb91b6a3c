package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/cli/report"
)

type build struct {
	Version string `json:"version"`
	// Commit and Date are empty for a build outside git.
	Commit   string `json:"commit"`
	Date     string `json:"date"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	OPA      string `json:"opa"`
	Wazero   string `json:"wazero"`
}

func buildInfo() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return b
	}
	b.Version = cmp.Or(info.Main.Version, b.Version)
	settings, versions := map[string]string{}, map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	for _, dependency := range info.Deps {
		versions[dependency.Path] = dependency.Version
	}
	b.Commit, b.Date = settings["vcs.revision"], settings["vcs.time"]
	b.OPA, b.Wazero = versions["github.com/open-policy-agent/opa"], versions["github.com/tetratelabs/wazero"]
	return b
}

func (b build) String() string {
	var commit string
	if b.Commit != "" {
		commit = fmt.Sprintf("commit %.12s of %.10s, ", b.Commit, b.Date)
	}
	return fmt.Sprintf("%s (%s%s, %s, OPA %s, wazero %s)", b.Version, commit, b.Go, b.Platform, b.OPA, b.Wazero)
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if a.flags.format == "json" {
				return report.WriteJSON(a.stdout, buildInfo())
			}
			_, err := fmt.Fprintln(a.stdout, "registrar", buildInfo())
			return err
		},
	}
}
