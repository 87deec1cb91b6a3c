// Package teams tests the policies ownership and routes with the built program, a real Consul and a real Traefik.
package teams

import (
	"os"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var program string

func TestMain(m *testing.M) { os.Exit(testenv.WithProgram(m, &program)) }
