package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/admin"
	"github.com/policy-registrar/registrar/internal/support/credential"
)

const adminTokenVariable = "REGISTRAR_ADMIN_TOKEN"

// statusFiles are what the caller brings to the admin listener.
type statusFiles struct{ token, ca, cert, key string }

func (a *app) statusCommand() *cobra.Command {
	var files statusFiles
	cmd := &cobra.Command{
		Use: "status [ID]", Short: "Ask a running registrar for the state of each service", Args: cobra.MaximumNArgs(1),
		Long: "Ask a running registrar for the state of each service, problems first.\n" +
			"With the ID or the name of a service, show why it is as it is.\n\nGive the daemon's --config, or its --admin-addr if that is not the default.",
		RunE: func(cmd *cobra.Command, args []string) error {
			var id string
			if len(args) > 0 {
				id = args[0]
				if id == "" {
					return errors.New("the ID is empty")
				}
			}
			client, err := a.adminClient(files)
			if err != nil {
				return err
			}
			answer, err := client.Status(cmd.Context(), id)
			if err != nil {
				return err
			}
			a.status = report.StatusExit(answer, id)
			return report.Write(a.stdout, a.flags.format, answer, func(p *report.Printer) { p.Status(answer, id) })
		},
	}
	a.addAdminFlags(cmd.Flags(), &files)
	return cmd
}

func (a *app) addAdminFlags(set *pflag.FlagSet, files *statusFiles) {
	a.flags.addAdminAddr(set)
	set.StringVar(&files.token, "admin-token-file", "", "`file` with the listener's token (default: "+adminTokenVariable+", or admin.token_file)")
	set.StringVar(&files.ca, "admin-ca-file", "", "`file` with the authority of the listener's certificate (default: admin.cert_file, or the system's)")
	set.StringVar(&files.cert, "admin-cert-file", "", "`file` with a client certificate")
	set.StringVar(&files.key, "admin-key-file", "", "`file` with its key")
}

func (a *app) adminClient(files statusFiles) (client admin.Client, err error) {
	c, err := a.flags.load()
	if err != nil { // the daemon runs on its last good one, and this is just when it is asked
		c = config.Default()
		if a.flags.config != "" {
			var unread error
			if c.Admin, unread = config.LoadAdmin(a.flags.config); unread != nil && a.flags.adminAddress(config.Config{}) == "" {
				return client, fmt.Errorf("%w\nso the admin listener's address is not known; mend the file, or give --admin-addr", unread)
			}
		}
		a.log.Warn("going on without the configuration, but for what can be read of its admin block", "error", err)
		c.Admin.Address = a.flags.adminAddress(c)
	}
	if c.Admin.Address == admin.Off {
		return client, errors.New("the admin listener is turned off")
	}
	trusted := cmp.Or(files.ca, c.Admin.CertFile)
	client = admin.Client{Address: c.Admin.Address, HTTPS: trusted+files.cert != "", TLS: &tls.Config{MinVersion: tls.VersionTLS12}}
	client.Token = model.Secret(os.Getenv(adminTokenVariable))
	if files.token != "" || client.Token == "" {
		if client.Token, err = credential.ReadToken(cmp.Or(files.token, c.Admin.TokenFile)); err != nil {
			return client, fmt.Errorf("%w; a running registrar keeps its last good token, which --admin-token-file or %s can give", err, adminTokenVariable)
		}
	}
	if files.cert+files.key != "" {
		certificate, err := tls.LoadX509KeyPair(files.cert, files.key)
		if err != nil {
			return client, fmt.Errorf("--admin-cert-file and --admin-key-file: %w", err)
		}
		client.TLS.Certificates = []tls.Certificate{certificate}
	}
	if client.TLS.RootCAs, err = credential.Authorities(trusted); err != nil {
		return client, fmt.Errorf("%w; a running registrar keeps its last good certificate, whose authority --admin-ca-file can give", err)
	}
	return client, nil
}
