// Package core keeps service registries equal to what a set of sources declare
// and an admitter allows.
//
// A [Source] publishes whole snapshots, an [Admitter] judges each service, and
// the [Engine] writes the differences to a [Provider]. The engine removes only
// what carries its own marks, and only on the evidence of a complete snapshot.
package core
