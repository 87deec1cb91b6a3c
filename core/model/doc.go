// Package model holds the values and contracts that every part of registrar shares:
// services and checks, sources, admitters, providers and statuses. Package core has
// an alias for each of them that a program needs.
package model
