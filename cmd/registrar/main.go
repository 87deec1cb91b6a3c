// Command registrar is admission control and reconciliation for Consul.
package main

import (
	"os"

	"github.com/policy-registrar/registrar/internal/cli"
	"github.com/policy-registrar/registrar/internal/trial"
)

func main() {
	trial.Setup()
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
