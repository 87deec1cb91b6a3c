package docker

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
)

// settings are the SERVICE_* keys that apply to one port, without prefix, in lower case.
type settings struct {
	values map[string]string
	// leftOut has the names of the variables that would be meta if meta_from_env named them.
	leftOut []string
	// ownName is set if the name came from a key for this port.
	ownName bool
	// errs collects the values that could not be read.
	errs []error
}

var portKeyPattern = regexp.MustCompile(`^(\d+)(?:-(\d+))?_(.+)$`)

// settingsFor lets a port's keys beat a range's, those beat general ones, and
// labels beat variables among equals. A variable that is left out beats nothing.
func (s *Source) settingsFor(config *container.Config, port int) *settings {
	pairs := slices.Clone(config.Env)
	for _, name := range slices.Sorted(maps.Keys(config.Labels)) {
		pairs = append(pairs, name+"="+config.Labels[name])
	}
	set, ranks := &settings{values: map[string]string{}}, map[string]int{}
	for i, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		key, ok := strings.CutPrefix(name, "SERVICE_")
		if !ok {
			continue
		}
		key, rank := strings.ToLower(key), 0
		if match := portKeyPattern.FindStringSubmatch(key); match != nil {
			low, _ := strconv.Atoi(match[1])
			high, _ := strconv.Atoi(cmp.Or(match[2], match[1]))
			if port < low || port > high {
				continue
			}
			key, rank = match[3], 1
			if match[2] == "" {
				rank = 2
			}
		}
		if isVariable := i < len(config.Env); isVariable && isMeta(key) && !s.mayBecomeMeta(key) {
			if value != "" {
				set.leftOut = append(set.leftOut, name)
			}
		} else if rank >= ranks[key] {
			set.values[key], ranks[key] = value, rank
		}
	}
	maps.DeleteFunc(set.values, func(_, value string) bool { return value == "" })
	set.ownName = ranks["name"] > 0 && set.values["name"] != ""
	return set
}

func (s *settings) fail(key, want string) {
	s.errs = append(s.errs, fmt.Errorf("SERVICE_%s must be %s", strings.ToUpper(key), want))
}

func (s *settings) number(key string, otherwise int) int {
	n, err := strconv.Atoi(cmp.Or(s.values[key], strconv.Itoa(otherwise)))
	if err != nil || n < 0 {
		s.fail(key, "a whole number")
	}
	return n
}

func (s *settings) flag(key string) bool {
	value, err := strconv.ParseBool(cmp.Or(s.values[key], "false"))
	if err != nil {
		s.fail(key, "true or false")
	}
	return value
}

// splitTags reverses the list as registrator does, so that adopted services keep their tags' order.
func splitTags(list string) []string {
	var tags []string
	for tag := range strings.SplitSeq(strings.ReplaceAll(list, `\,`, "\x00"), ",") {
		if tag != "" {
			tags = append(tags, strings.ReplaceAll(tag, "\x00", ","))
		}
	}
	slices.Reverse(tags)
	return tags
}
