package daemon

import (
	"context"
	"fmt"
	"os"
	"slices"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/listen"
)

// What a service manager is told. Without NOTIFY_SOCKET the notices do nothing.

func (d *daemon) notifyLoading() { d.notifyManager("STATUS=listening; the hooks are loading") }

// notifyReady says that the listeners are open and hooks are in force. It does not wait
// for Consul: a manager would kill a start that outlasts an outage.
func (d *daemon) notifyReady() {
	d.notifyManager(fmt.Sprintf("%s\nSTATUS=%.500s", systemd.SdNotifyReady, d.loaded.Load().Headline()))
}

func (d *daemon) notifyReloading() {
	d.notifyManager(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
}

func (d *daemon) announceStop() {
	d.notifyManager(systemd.SdNotifyStopping)
	d.Log.Info("stopping; services stay registered")
}

func (d *daemon) notifyManager(notice string) {
	d.notices.Offer(len(notice), func() {
		if _, err := systemd.SdNotify(false, notice); err != nil {
			d.Log.Warn("cannot notify the service manager", "error", err)
		}
	})
}

// feedWatchdog falls silent only if the engine hangs. An outage of Consul is no reason to restart.
func (d *daemon) feedWatchdog(ctx context.Context) {
	limit, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		d.Log.Warn("cannot read the service manager's watchdog setting", "error", err)
	}
	for limit > 0 && backoff.Sleep(ctx, limit/3) {
		d.awaitEngine()
		d.notifyManager(systemd.SdNotifyWatchdog)
	}
}

// inheritSockets must come before anything that starts a child process.
func (d *daemon) inheritSockets(context.Context) (err error) {
	d.inherited, err = listen.Inherit()
	d.atExit(d.inherited.Close)
	return err
}

// reportIdleSockets does not fail: a socket that is left over is no reason to be without the others.
func (d *daemon) reportIdleSockets(context.Context) error {
	for _, socket := range d.inherited.Left() {
		d.Log.Warn("the service manager has passed a socket that is no listener's address; its clients get no answer", "socket", socket)
	}
	return nil
}

func (d *daemon) writePIDFile(context.Context) error {
	path, pid := d.config.PIDFile, fmt.Sprintln(os.Getpid())
	if path == "" {
		return nil
	}
	if err := atomicwriter.WriteFile(path, []byte(pid), 0o644); err != nil {
		return fmt.Errorf("the PID file %s: %w", path, err)
	}
	d.closers = slices.Insert(d.closers, 0, func() { // it goes last, once the ports are free
		if content, _ := os.ReadFile(path); string(content) == pid { // a successor may have taken it
			_ = os.Remove(path)
		}
	})
	return nil
}
