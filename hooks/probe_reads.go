package hooks

import "github.com/policy-registrar/registrar/core/model"

// A ProbeReader is a [Mutator] that knows on which parts of the results of probes its answer can depend.
// Any other is asked again whenever anything in a result changes, even a timestamp.
type ProbeReader interface {
	ProbePaths() []model.ProbePath
}

// probeReads is [model.Probing.Reads].
func (c *Chain) probeReads() []model.ProbePath {
	paths := []model.ProbePath{{Keys: []string{"code"}}} // so that hooks which read nothing do not give nil
	for _, h := range c.hooks {
		if reader, knows := h.Mutator.(ProbeReader); knows {
			paths = append(paths, reader.ProbePaths()...)
		} else if h.Mutator != nil {
			return nil
		}
	}
	return paths
}
