package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/cli/cases"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/replay"
	"github.com/policy-registrar/registrar/provider/consul"
)

// notRunningError says that no running registrar has told of a service.
type notRunningError struct{ error }

// explainRunning judges again what a running registrar has last decided, with one run of each probe.
func (a *app) explainRunning(ctx context.Context, id string, opts explainOptions) error {
	client, err := a.adminClient(opts.admin)
	if err != nil {
		return notRunningError{err}
	}
	records, err := client.Decisions(ctx, id)
	if err != nil {
		return notRunningError{err}
	}
	choice := replay.Choice{IDOrName: id}
	for _, r := range records {
		choice.Offer(r)
	}
	if choice.Record == nil {
		return notRunningError{fmt.Errorf("the registrar at %s has judged no service with the ID or the name %q; "+
			"it forgets a refusal after an hour or at a restart, and --from-log finds older ones", client.Address, id)}
	} else if err := choice.Record.Check(); err != nil {
		return fmt.Errorf("the decision of the registrar at %s %w", client.Address, err)
	}
	return a.explainRecorded(ctx, choice, "the registrar at "+client.Address, opts)
}

// explainLogged judges a line of a decision log again. It runs no probe.
func (a *app) explainLogged(ctx context.Context, id string, opts explainOptions) (err error) {
	var until time.Time
	if a.flags.given("at") {
		if until, err = endOf(opts.at); err != nil {
			return err
		}
	}
	name, log := "standard input", a.stdin
	if opts.fromLog != "-" {
		file, err := os.Open(opts.fromLog)
		if err != nil {
			return fmt.Errorf("--from-log: %w", err)
		}
		defer func() { _ = file.Close() }()
		name, log = opts.fromLog, file
	}
	found, err := replay.Search(ctx, name, log, id, until)
	if err != nil {
		return err
	} else if found.Unreadable > 0 {
		a.log.Warn("a later line is cut off before its ID, and may be about this service", "file", name, "line", found.Unreadable)
	}
	return a.explainRecorded(ctx, found.Choice, fmt.Sprintf("%s:%d", name, found.Line), opts)
}

// endOf returns the last instant of a time as it is written, so that a whole second, minute or day counts. Without a zone it is UTC, as in the log.
func endOf(text string) (time.Time, error) {
	spelt := strings.Replace(text, " ", "T", 1)
	for _, form := range []struct {
		layout string
		length time.Duration
	}{{"2006-01-02T15:04:05", time.Second}, {"2006-01-02T15:04", time.Minute}, {time.DateOnly, 24 * time.Hour}} {
		for _, zone := range []string{"Z07:00", "Z0700", ""} {
			if start, err := time.Parse(form.layout+zone, spelt); err == nil && strings.Contains(spelt, ".") {
				return start, nil
			} else if err == nil {
				return start.Add(form.length - time.Nanosecond), nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("--at %q is not a time such as 2026-03-01T14:30:00Z, 2026-03-01T14:30+01:00 or 2026-03-01", text)
}

func (a *app) explainRecorded(ctx context.Context, choice replay.Choice, place string, opts explainOptions) error {
	if len(choice.Services) > 1 {
		a.log.Warn("several services match, and the latest is taken", "services", strings.Join(choice.Services, ", "))
	}
	c, err := a.flags.load()
	if err != nil {
		return err
	}
	set, err := a.loadReplayHooks(ctx, c)
	if err != nil {
		return err
	}
	defer set.Close()
	a.warn(set.Warnings)

	var ask func(context.Context, model.Probe) model.ProbeResult
	if opts.fromLog == "" {
		ask = probe.Prober{TLS: a.engineOptions(c).ProbeTLS}.Ask
	}
	record := *choice.Record
	now := record.Judge(ctx, set.Chain, ask)
	if err := ctx.Err(); err != nil {
		return err
	}
	shown := report.NewReplay(place, record, now)
	switch {
	case opts.input:
		for _, note := range now.Notes {
			a.log.Warn(note)
		}
		req := now.Request
		req.Probes = seenResults(req, now.Decision)
		return a.printInput(req, set.Hooks(), now.Steps, opts)
	case opts.asCase:
		return a.printCase(ctx, set, now.Request, now.Decision, shown.Comment())
	}
	a.status = shown.ExitStatus()
	return report.Write(a.stdout, a.flags.format, shown, shown.Print)
}

// loadReplayHooks needs Consul only for a fleet's release that the data directory lacks, and goes on without it.
func (a *app) loadReplayHooks(ctx context.Context, c config.Config) (*hookset.Set, error) {
	if c.Fleet == nil {
		return a.loadHooks(ctx, c, nil)
	}
	agent, withoutRelease := consul.New(c.Services.Consul)
	if withoutRelease == nil {
		defer agent.Close()
		var set *hookset.Set
		if set, withoutRelease = a.loadNodeHooks(ctx, c, agent); withoutRelease == nil {
			return set, nil
		}
	}
	set, err := a.loadHooks(ctx, c, nil)
	if err == nil {
		a.log.Warn("going on without the fleet's release; to judge with one, give the --config in its folder", "error", withoutRelease)
	}
	return set, err
}

// seenResults leaves out those of probes that no longer cover the service.
func seenResults(req model.Request, d model.Decision) model.ProbeResults {
	if d.Probing != nil {
		return d.Probing.Results
	}
	return req.Probes
}

func (a *app) printCase(ctx context.Context, set *hookset.Set, req model.Request, d model.Decision, comment []string) error {
	text, err := cases.Reproduce(ctx, set, req, d, comment)
	if err == nil {
		_, err = a.stdout.Write(text)
	}
	return err
}
