package cli

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/cli/scaffold"
)

func (a *app) policyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "policy", Short: "Start a policy, or export what OPA's own tools need", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(&cobra.Command{
		Use: "new NAME", Short: "Write a policy, its tests, a configuration and a CI file into the folder NAME", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := scaffold.WritePolicy(args[0]); err != nil {
				return err
			}
			_, err := fmt.Fprintf(a.stdout, "Wrote %s. Test it there with either of:\n  registrar test --config registrar.hcl\n  opa test .\n", args[0])
			return err
		},
	}, a.policyExportCommand())
	return cmd
}

func (a *app) policyExportCommand() *cobra.Command {
	var helpersOnly bool
	cmd := &cobra.Command{
		Use: "export DIR", Short: "Write the library, the input's schema and a capabilities file, for OPA, Regal and editors", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			export := scaffold.Export
			if helpersOnly {
				export = scaffold.ExportHelpers
			}
			if err := export(args[0]); err != nil {
				return err
			}
			in := func(name string) string { return filepath.Join(args[0], name) }
			_, err := fmt.Fprintf(a.stdout, "Wrote %s. Keep it out of the policy paths, unless its name starts with a dot. Use it as in:\n  opa test POLICIES %s\n  opa check --schema %s --capabilities %s POLICIES %[2]s\n",
				args[0], in(scaffold.LibraryFolder), in(scaffold.SchemaFile), in(scaffold.CapabilitiesFile))
			return err
		},
	}
	cmd.Flags().BoolVar(&helpersOnly, "helpers", false, "of the library write only the helpers, in a form that barely counts in OPA's coverage")
	return cmd
}
