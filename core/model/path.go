package model

import (
	"path"
	"strings"
)

// FitsPath reports whether a name or an ID can end a URL of Consul's API. An agent refuses unprintable
// characters there, and redirects a path that is not clean to that of another name, however it is escaped.
func FitsPath(name string) bool {
	rooted := "/" + strings.TrimSuffix(name, "/")
	return rooted != "/" && path.Clean(rooted) == rooted && printable(name)
}
