package consul

import (
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// marksToTags moves registrar's marks from the meta, which old agents drop, to the tags.
func marksToTags(s model.Service) model.Service {
	s.Tags, s.Meta = slices.Clone(s.Tags), maps.Clone(s.Meta)
	for _, name := range slices.Sorted(maps.Keys(s.Meta)) {
		if marks.IsKey(name) {
			s.Tags = append(s.Tags, name+"="+s.Meta[name])
			delete(s.Meta, name)
		}
	}
	return s
}

func marksFromTags(s model.Service) model.Service {
	meta := map[string]string{}
	maps.Copy(meta, s.Meta)
	s.Meta = meta
	for _, tag := range s.Tags {
		if name, value, _ := strings.Cut(tag, "="); marks.IsTag(tag) {
			meta[name] = value
		}
	}
	s.Tags = slices.DeleteFunc(s.Tags, marks.IsTag)
	return s
}
