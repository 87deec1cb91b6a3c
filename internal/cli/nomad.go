package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/source/file"
	"github.com/policy-registrar/registrar/internal/source/nomad"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// nomadJob is one job's services, as the gateway would get them.
type nomadJob struct {
	nomad.Job
}

func (j nomadJob) Info() model.SourceInfo {
	return model.SourceInfo{Kind: model.GatewaySource, Name: "nomad"}
}

func (j nomadJob) Run(_ context.Context, publish func(model.Snapshot)) error {
	publish(j.Snapshot)
	return nil
}

func (a *app) readNomadJob(j *job, limits definition.Limits) (nomadJob, error) {
	if len(j.paths) != 1 {
		return nomadJob{}, errors.New("--nomad takes one PATH: the output of `nomad job run -output`, or - for standard input")
	}
	origin, input := "<stdin>", a.stdin
	if j.paths[0] != file.Stdin {
		opened, err := os.Open(j.paths[0])
		if err != nil {
			return nomadJob{}, err
		}
		defer func() { _ = opened.Close() }()
		origin, input = j.paths[0], opened
	}
	limit := limits.WithDefaults().Bytes
	data, err := io.ReadAll(io.LimitReader(input, int64(limit)+1))
	if err != nil {
		return nomadJob{}, err
	} else if len(data) > limit {
		return nomadJob{}, fmt.Errorf("%s is larger than the limit (limits.file_size) of %d bytes", origin, limit)
	}
	data = text.Decode(data)
	if line, found := text.FirstUnreadable(data); found {
		return nomadJob{}, fmt.Errorf("%s:%d: %s", origin, line, text.Unreadable)
	}
	job, err := nomad.Read(origin, data)
	return nomadJob{job}, err
}
