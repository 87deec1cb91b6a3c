package memory

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// FileIn returns where a data directory has the memory. The name has the version of the format.
func FileIn(dataDir string) string { return filepath.Join(dataDir, "precedents-v1.json") }

// saveEvery is the least time between two writes of the file, and retryAfter that after one has failed.
const saveEvery, retryAfter = time.Second, time.Minute

// stored is an instance in the file.
type stored struct {
	Node      string    `json:"node,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	ID        string    `json:"id"`
	Names     []string  `json:"names"`
	NamesIn   string    `json:"names_in,omitempty"`
	Until     time.Time `json:"until,omitzero"`

	Service       model.Service       `json:"service"`
	Checks        []model.CheckState  `json:"checks"`
	Source        model.RequestSource `json:"source"`
	Caller        *model.Caller       `json:"caller,omitempty"`
	On            model.Node          `json:"on"`
	ConsulVersion string              `json:"consul_version,omitempty"`
	Agentless     bool                `json:"agentless,omitempty"`
	Listed        bool                `json:"listed,omitempty"`
	Edited        bool                `json:"edited,omitempty"`
	Labelled      []model.Service     `json:"labelled,omitempty"`
}

// Load takes in a file, if there is one. What ran when it was written counts as having just left, until a door says otherwise.
func (m *Memory) Load(path string) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var all []stored
	if err = cmp.Or(err, json.Unmarshal(content, &all)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loaded = time.Now()
	for _, s := range all {
		in := &instance{key: model.Key{Node: s.Node, Namespace: s.Namespace, ID: s.ID}, violates: !s.Listed, until: cmp.Or(s.Until, time.Now().Add(Retention))}
		env := model.Environment{Node: s.On, ConsulVersion: s.ConsulVersion, Agentless: s.Agentless}
		in.precedent = model.Precedent{
			Request: model.Request{Service: s.Service, Source: s.Source, Caller: s.Caller, Environment: env},
			Listed:  s.Listed, Edited: s.Edited, Checks: s.Checks, Labelled: s.Labelled,
		}
		in.shape = admit.Shape(in.precedent)
		for _, name := range s.Names {
			in.names = append(in.names, model.NewScopedID(s.NamesIn, name))
		}
		if len(in.names) > 0 && m.instances[in.key] == nil && time.Now().Before(in.until) {
			m.add(in)
		}
	}
	return nil
}

// Keep writes the file soon after each change, and once more when ctx ends.
func (m *Memory) Keep(ctx context.Context, path string, failed func(error)) {
	changed := make(chan struct{}, 1)
	m.mu.Lock()
	m.changed = changed
	isBehind := len(m.instances) > 0
	m.mu.Unlock()
	for isOver := false; !isOver; {
		if !isBehind {
			select {
			case <-changed:
				isBehind = true
			case <-ctx.Done():
				isBehind = len(changed) > 0
			}
		}
		isOver = ctx.Err() != nil
		pause := saveEvery
		if isBehind {
			err := m.save(path)
			if isBehind = err != nil; isBehind {
				failed(err)
				pause = retryAfter
			}
		}
		backoff.Sleep(ctx, pause)
	}
}

func (m *Memory) save(path string) error {
	m.mu.Lock()
	all := []stored{}
	for _, key := range slices.SortedFunc(maps.Keys(m.instances), model.Key.Compare) {
		if in := m.instances[key]; in.isWorthSaving() && !in.isOver(time.Now()) {
			all = append(all, in.stored())
		}
	}
	m.mu.Unlock()
	content, err := json.Marshal(all)
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (in *instance) stored() stored {
	p := in.precedent
	s := stored{
		Node: in.key.Node, Namespace: in.key.Namespace, ID: in.key.ID, NamesIn: in.names[0].Namespace, Until: in.until,
		Service: model.Sealed(p.Service), Source: p.Source, Caller: p.Caller, Listed: p.Listed, Edited: p.Edited,
		On: p.Environment.Node, ConsulVersion: p.Environment.ConsulVersion, Agentless: p.Environment.Agentless,
	}
	secrets := p.Service.Secrets()
	s.Source.Attributes, _ = withoutSecrets(jsontree.Of(p.Source.Attributes), secrets).(map[string]any) // a container's labels define its check
	s.Checks = slices.Clone(p.Checks)
	for i := range s.Checks {
		c := &s.Checks[i]
		c.Name, c.Notes = redact.Known(c.Name, secrets), redact.Known(c.Notes, secrets)
	}
	for _, labels := range p.Labelled {
		s.Labelled = append(s.Labelled, model.Sealed(labels))
	}
	for _, name := range in.names {
		s.Names = append(s.Names, name.ID)
	}
	return s
}

// withoutSecrets edits the texts of a JSON value in place.
func withoutSecrets(value any, secrets []model.Secret) any {
	switch value := value.(type) {
	case string:
		return redact.Known(value, secrets)
	case map[string]any:
		for name, member := range value {
			value[name] = withoutSecrets(member, secrets)
		}
	}
	return value
}
