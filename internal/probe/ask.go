package probe

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/command"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

const (
	// A result has the first outputBytes of an answer. One beyond answerBytes is a flood.
	outputBytes, answerBytes = 4 << 10, 64 << 10
	// Hooks get no JSON that is nested deeper than maxNesting, or has a number that is longer than
	// maxDigits or beyond a float. They could spend seconds on it, which other services would wait for.
	maxNesting, maxDigits = 32, 64
)

var (
	errFlood  = fmt.Errorf("the answer is longer than %d KiB", answerBytes>>10)
	errSignal = errors.New("the command was ended by a signal")
)

// Ask runs a probe that is filled in, once.
func (p Prober) Ask(ctx context.Context, probe model.Probe) model.ProbeResult {
	result := model.ProbeResult{Target: probe.Target(), Error: probe.Refusal}
	if result.Error != "" {
		return result
	}
	ctx, cancel := context.WithTimeout(ctx, probe.Timeout)
	defer cancel()
	ask := p.askHTTP
	if probe.HTTP == "" {
		ask = askCommand
	}
	body := &answer{stop: cancel}
	code, err := ask(ctx, probe, body)
	if errors.Is(err, errSignal) { // a service manager that stops registrar signals its children too
		body.kept = nil
		code, err = ask(ctx, probe, body)
	}
	switch {
	case body.isFlood:
		result.Error = errFlood.Error()
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		result.Error = fmt.Sprintf("no answer within %s", probe.Timeout)
	case err != nil:
		result.Error = err.Error()
	default:
		result = ResultOf(code, body.kept)
		result.Target = probe.Target()
	}
	return result
}

// ResultOf returns what hooks see of a whole answer. It has no Target.
func ResultOf(code int, answer []byte) model.ProbeResult {
	if len(answer) > answerBytes {
		return model.ProbeResult{Error: errFlood.Error()}
	}
	return model.ProbeResult{Code: code, Output: outputOf(answer), JSON: jsonOf(answer)}
}

// answer is a writer that stops its probe at a flood.
type answer struct {
	kept    []byte
	isFlood bool
	stop    func()
}

func (a *answer) Write(more []byte) (int, error) {
	if len(a.kept)+len(more) > answerBytes {
		a.isFlood = true
		a.stop()
		return 0, errFlood
	}
	a.kept = append(a.kept, more...)
	return len(more), nil
}

// inOurWords does not quote an error, which may quote an answer, the URL or an argument.
func inOurWords(err error, otherwise string) error {
	return errors.New(cmp.Or(redact.Cause(err.Error()), otherwise))
}

func (p Prober) askHTTP(ctx context.Context, probe model.Probe, body io.Writer) (code int, _ error) {
	k := model.Check{
		HTTP: probe.HTTP, Header: probe.Header, TLSServerName: probe.TLSServerName, TLSSkipVerify: probe.TLSSkipVerify, DisableRedirects: true,
	}
	req, err := newRequest(ctx, k, "registrar probe")
	if err != nil {
		return 0, errors.New("the URL is malformed")
	}
	err = p.exchange(req, k, nil, func(resp *http.Response) error {
		code = resp.StatusCode
		_, err := io.CopyBuffer(body, resp.Body, make([]byte, 1<<10))
		return err
	})
	if err != nil {
		return 0, inOurWords(err, "the request failed")
	}
	return code, nil
}

// askCommand drops the standard error, where clients warn before they answer.
func askCommand(ctx context.Context, probe model.Probe, output io.Writer) (int, error) {
	status, err := command.Command{Args: probe.Command, Dir: probe.Dir, Stdout: output, LeavesNothing: true}.Run(ctx)
	switch {
	case err != nil:
		return 0, fmt.Errorf("cannot run %s: %w", probe.Command[0], inOurWords(err, "it did not start"))
	case status < 0:
		return 0, errSignal
	}
	return status, nil
}

func outputOf(answer []byte) string {
	return strings.ToValidUTF8(string(answer[:min(len(answer), outputBytes)]), "")
}

// jsonOf returns an answer as JSON that every hook can read, or nil.
func jsonOf(answer []byte) json.RawMessage {
	if !json.Valid(answer) {
		return nil
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(answer))
	decoder.UseNumber() // a position in a log may not fit a float
	if decoder.Decode(&value) != nil || !isModest(value, maxNesting) {
		return nil
	}
	plain, _ := json.Marshal(value) // it has just been read
	return plain
}

func isModest(value any, levels int) bool {
	switch value := value.(type) {
	case json.Number:
		_, err := value.Float64()
		_, exponent, _ := strings.Cut(strings.ToLower(string(value)), "e")
		power, _ := strconv.Atoi(exponent)
		return err == nil && len(value) <= maxDigits && power > -400 && power < 400
	case []any:
		for _, item := range value {
			if levels == 0 || !isModest(item, levels-1) {
				return false
			}
		}
	case map[string]any:
		for _, item := range value {
			if levels == 0 || !isModest(item, levels-1) {
				return false
			}
		}
	}
	return true
}
