package logs

import (
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Redacted returns a logger that hides the secrets of URLs in messages, strings and errors.
func Redacted(log hclog.Logger) hclog.Logger { return redacted{log} }

type redacted struct{ hclog.Logger }

func (r redacted) Log(level hclog.Level, message string, args ...any) {
	if level >= r.GetLevel() {
		r.Logger.Log(level, redact.Text(message), shown(args)...)
	}
}

func (r redacted) Trace(message string, args ...any) { r.Log(hclog.Trace, message, args...) }
func (r redacted) Debug(message string, args ...any) { r.Log(hclog.Debug, message, args...) }
func (r redacted) Info(message string, args ...any)  { r.Log(hclog.Info, message, args...) }
func (r redacted) Warn(message string, args ...any)  { r.Log(hclog.Warn, message, args...) }
func (r redacted) Error(message string, args ...any) { r.Log(hclog.Error, message, args...) }

func (r redacted) With(args ...any) hclog.Logger  { return redacted{r.Logger.With(shown(args)...)} }
func (r redacted) Named(name string) hclog.Logger { return redacted{r.Logger.Named(name)} }

func shown(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		switch value := arg.(type) {
		case string:
			args[i] = redact.Text(value)
		case error:
			args[i] = redact.Text(value.Error())
		}
	}
	return args
}
