package daemon

import (
	"encoding/json"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/local"
)

// watchedStore is the built-in catalog's store, which remembers how its last write went.
type watchedStore struct {
	local.Store
	log hclog.Logger

	mu      sync.Mutex
	failure error
}

func (s *watchedStore) Put(key string, record json.RawMessage) error {
	return s.note(s.Store.Put(key, record))
}

func (s *watchedStore) Delete(key string) error { return s.note(s.Store.Delete(key)) }

func (s *watchedStore) note(err error) error {
	s.mu.Lock()
	isNew := err != nil && s.failure == nil
	s.failure = err
	s.mu.Unlock()
	if isNew {
		s.log.Error("the built-in catalog refuses the changes that it cannot store", "error", err)
	}
	return err
}

// trouble is empty if the last write succeeded, or if s is nil.
func (s *watchedStore) trouble() string {
	if s == nil {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return text.OfError(s.failure)
}
