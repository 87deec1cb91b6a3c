package nomad

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
)

var allocationInID = regexp.MustCompile(`^_nomad-task-([0-9a-f-]{36})-`)

// AllocationOf returns the allocation that the ID of a job's service names, or "". A job has no say in that part of an ID.
func AllocationOf(serviceID string) string {
	if match := allocationInID.FindStringSubmatch(serviceID); match != nil {
		return match[1]
	}
	return ""
}

// AllocationOfIdentity returns the allocation that the workload identity of a service names.
// It is "" for that of a task, and for any other text. It does not verify the signature.
func AllocationOfIdentity(jwt string) string {
	parts := strings.Split(jwt, ".")
	if len(parts) != 3 {
		return ""
	}
	var claims struct {
		Allocation string `json:"nomad_allocation_id"`
		Service    string `json:"nomad_service"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Service == "" {
		return ""
	}
	return claims.Allocation
}
