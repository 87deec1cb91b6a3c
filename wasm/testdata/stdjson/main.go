// Command stdjson is examples/quickstart/plugin on encoding/json, to compare the SDK with.
package main

import (
	"encoding/json"
	"runtime"
	"strings"
	"unsafe"
)

// Input has the fields that the benchmark's service uses.
type Input struct {
	Service struct {
		ID, Name, Kind, Address string
		Port                    int
		Tags                    []string
		Meta                    map[string]string
		Checks                  []struct {
			ID, Name, Type, HTTP, TCP, Interval, Timeout string
			TLSSkipVerify                                bool `json:"tls_skip_verify"`
		}
	}
	Source struct {
		Kind, Name, Origin string
		Attributes         map[string]any
	}
	Node struct {
		Name, Datacenter string
		Meta             map[string]string
	}
	Consul struct{ Version string }
	Params map[string]any
}

var input, output []byte

func main() {}

//go:wasmexport registrar_v1_alloc
func alloc(size uint32) unsafe.Pointer {
	runtime.Gosched()
	input = append(input[:0], make([]byte, size)...)
	return unsafe.Pointer(&input[0])
}

//go:wasmexport registrar_v1_mutate
func mutate(_, _ uint32) uint64 {
	var in Input
	if err := json.Unmarshal(input, &in); err != nil {
		panic(err)
	}
	var edit struct {
		Set struct {
			Tags []string `json:"tags"`
		} `json:"set"`
		AddTags []string `json:"add_tags"`
	}
	edit.Set.Tags = make([]string, len(in.Service.Tags))
	for i, tag := range in.Service.Tags {
		edit.Set.Tags[i] = strings.ToLower(tag)
	}
	if team := in.Service.Meta["team"]; team != "" {
		edit.AddTags = []string{"team-" + team}
	}
	output, _ = json.Marshal(edit)
	return uint64(uintptr(unsafe.Pointer(&output[0])))<<32 | uint64(len(output))
}
