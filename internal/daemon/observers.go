package daemon

import (
	"context"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/daemon/metrics"
	"github.com/policy-registrar/registrar/internal/daemon/notify"
	"github.com/policy-registrar/registrar/internal/decisionlog"
	"github.com/policy-registrar/registrar/internal/support/store"
)

// A stop gives the watches and the decision log outputTime. With a gateway they get it while that
// still serves, and only lastOutputTime afterwards, when its clients are waiting for the next process.
const outputTime, lastOutputTime = 2 * time.Second, 100 * time.Millisecond

func (d *daemon) startObservers(context.Context) (err error) {
	d.decisions, err = decisionlog.New(d.config.DecisionLog, d.Stdout, d.Log)
	if err != nil && !store.IsDiskTrouble(err) { // the log reports that at its first line, and keeps trying
		return err
	}
	d.metrics, d.notifier, d.outputWait = metrics.New(d.status), notify.New(d.config.Services.Owner), outputTime
	d.metrics.CountLost("decision_log", "Decisions that the decision log dropped, or failed to write.", d.decisions.Lost)
	if d.LogLost != nil {
		d.metrics.CountLost("log", "Lines that the process log dropped, or failed to write.", d.LogLost)
	}
	d.atExit(func() { d.decisions.CloseWithin(d.outputWait) })
	if d.watches, err = notify.Prepare(d.config.Watches, d.metrics.WatchEvents, d.Log); err != nil {
		return err
	}
	d.notifier.Swap(d.watches)
	d.atExit(func() { d.notifier.Close(d.outputWait) })
	d.loader.Called = d.metrics.HookCalled
	d.observers = []model.Observer{
		{Decision: d.Decided, Status: d.noteStatus}, d.decisions.Observer(), d.metrics.Observer(), d.notifier.Observer(),
	}
	return nil
}

// flushOutputs spends the outputs' time early, so that the gateway can close last.
func (d *daemon) flushOutputs() {
	ctx, cancel := context.WithTimeout(context.Background(), outputTime)
	defer cancel()
	d.watches.Flush(ctx)
	_ = d.decisions.Drain(ctx) // closing it reports what is lost
	d.outputWait = lastOutputTime
}
