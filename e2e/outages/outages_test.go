// Package outages runs Patroni, Vault and `consul lock` directly and through the gateway,
// side by side through the same faults, and compares how they fare.
package outages

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	full = flag.Bool("full", false, "run every event and Terraform, and not only the short form")
	runs = flag.Int("runs", 1, "how many labs go through the events, one after another")
	only = flag.String("events", "", "a regular expression that picks events by their names")
)

// program is the built registrar.
var program string

func TestMain(m *testing.M) { os.Exit(testenv.WithProgram(m, &program)) }

func TestOutages(t *testing.T) {
	picks, err := regexp.Compile(*only)
	testenv.Must(t, err)
	results := &results{}
	for run := range *runs {
		t.Run(fmt.Sprint("run ", run+1), func(t *testing.T) {
			l := newLab(t)
			for _, e := range events {
				if (e.short || *full) && picks.MatchString(e.name) {
					l.fill()
					t.Log(time.Now().Format(time.TimeOnly), e.name)
					e.play(l, results.of(e.name))
				}
			}
		})
	}
	t.Log("\n" + results.String())
}

// results has what each client did on each side, for each event and run.
type results struct {
	events []string
	cells  map[cell][]string
}

type cell struct {
	event  string
	client *client
	side   side
}

// recorder takes a contest's result for one event.
type recorder func(c *contest, result string)

func (r *results) of(event string) recorder {
	if r.cells == nil {
		r.cells = map[cell][]string{}
	}
	if !slices.Contains(r.events, event) {
		r.events = append(r.events, event)
	}
	return func(c *contest, result string) {
		at := cell{event, c.client, c.side}
		r.cells[at] = append(r.cells[at], result)
	}
}

func (r *results) String() string {
	var table strings.Builder
	table.WriteString("| Event | Client | Direct | Gateway |\n|---|---|---|---|\n")
	for _, event := range r.events {
		for _, c := range clients {
			if d, g := r.cells[cell{event, c, direct}], r.cells[cell{event, c, gateway}]; d != nil {
				fmt.Fprintf(&table, "| %s | %s | %s | %s |\n", event, c.name, strings.Join(d, "; "), strings.Join(g, "; "))
			}
		}
	}
	return table.String()
}
