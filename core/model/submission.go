package model

import "context"

// Submission is a service that the engine or the gateway has been given, ready for a trial of other hooks.
type Submission struct {
	// Status has no Entry if the submission is not known: the service is registered, and its source has not
	// been read in full. Judge then asks about what is registered, which lacks its checks and its origin.
	Status
	// Running is what the hooks in force make of it, or else what stays registered. It is nil if there is neither.
	Running *Service
	// Written is the admitted version that this process has last written, or found in sync. It is nil if that is
	// not known, and on a standby, which writes nothing.
	Written *Service
	// Registered is what its provider lists under its ID, without checks or a sidecar. Only an engine sets it.
	Registered *Service
	// NodeAddress is where a service without an address is reached, if that is known. Only an engine sets it.
	NodeAddress string
	// Healthy is set if it is known to be registered with no critical check.
	Healthy bool
	// Recovered is set if Entry is only what Consul lists, the submission having been lost.
	Recovered bool
	// UpdatesLabels is set by a gateway that writes new labels in its client's place, and OwesLabels while it has yet to.
	UpdatesLabels, OwesLabels bool
	// Judge asks hooks exactly what they would be asked if they were in force. It changes nothing, and takes no claim.
	Judge func(context.Context, Admitter) Decision
}
