// Package redact is the one place that decides what of a text is secret. What it cannot parse, it hides.
//
// [Target] is for a value that is one URL or address, and [Text] for words that may hold some.
// [Secrets] finds what those have hidden where it is quoted out of its URL.
package redact

import (
	"regexp"
	"strings"
)

const (
	// Placeholder stands for a whole secret.
	Placeholder = "<redacted>"
	// Mask stands for a part of a URL, which stays one that parses.
	Mask = "xxxxx"
)

const (
	schemeName = `[A-Za-z][A-Za-z0-9+.-]*:`
	// slashes may be escaped, as JSON allows.
	slashes   = `\\*/\\*/`
	ipAddress = `\d+(\.\d+){3}|\[[0-9A-Fa-f:.]+\]`
)

var (
	schemePattern = regexp.MustCompile(`^(` + schemeName + `)?` + slashes)
	// evidentHost is what a user's name and the start of a password hardly ever look like.
	evidentHost = regexp.MustCompile(`^(localhost|[\w-]+(\.[\w-]+)+|\[[0-9A-Fa-f:.]+\])?(:\d+)?$`)
	// dottedUser is an evident host with a port that may be a user and the start of a password, since another host follows in the path.
	dottedUser  = regexp.MustCompile(`^[\w-]*[A-Za-z][\w.-]*:\d+/[^?#]*[^/?#]@(` + ipAddress + `|([A-Za-uw-z]|v\D)[\w.-]*)(:\d+)?([/?#]|$)`)
	portPattern = regexp.MustCompile(`^(-?\d*$|\$\{|\{\{|<)`) // or a variable that stands for one
	namePattern = regexp.MustCompile(`^[\w.\[\]-]{1,32}$`)
)

// Target returns a URL, with or without a scheme, or a host:port, without its user, password,
// query values and fragment. If it is unclear where the password ends, only the scheme stays.
func Target(raw string) string { return (*Finder)(nil).Target(raw) }

// Target is the function of that name.
func (f *Finder) Target(raw string) string {
	if !strings.ContainsAny(raw, "@?#") && !strings.Contains(raw, "://") {
		return raw
	}
	scheme := schemePattern.FindString(raw)
	authority, rest := cutAuthority(raw[len(scheme):])
	if strings.Contains(rest, "@") && (rest[0] == '?' || rest[0] == '#' || !evidentHost.MatchString(authority) || dottedUser.MatchString(authority+rest)) {
		return scheme + f.unparsed(authority+rest)
	}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		authority = f.userinfo(authority[:at]) + authority[at:]
	} else if scheme != "" && hasBadPort(authority) { // what is left of user:password when a text is cut short
		host, port, _ := strings.Cut(authority, ":")
		authority = host + ":" + f.mask(port, true)
	}
	return scheme + authority + f.afterHost(rest)
}

func hasBadPort(authority string) bool {
	colon := strings.LastIndexByte(authority, ':')
	return colon >= 0 && authority[0] != '[' && !portPattern.MatchString(authority[colon+1:])
}

// userinfo hides the user too, which is often a token.
func (f *Finder) userinfo(text string) string {
	user, password, _ := strings.Cut(text, ":")
	f.mask(password, true)
	return f.mask(user, password == "")
}

// unparsed hides all that follows a scheme. Another parser may quote any piece of it.
func (f *Finder) unparsed(text string) string {
	at := strings.LastIndexByte(text, '@')
	for piece := range strings.FieldsFuncSeq(text[:at], func(r rune) bool { return strings.ContainsRune(":/?#@&=", r) }) {
		f.mask(piece, false)
	}
	f.afterHost(text[at:])
	return f.userinfo(text[:at])
}

func (f *Finder) afterHost(text string) string {
	text, fragment, hasFragment := strings.Cut(text, "#")
	shown, query, hasQuery := strings.Cut(text, "?")
	if hasQuery {
		pairs := strings.Split(query, "&")
		for i, pair := range pairs {
			pairs[i] = f.pair(pair)
		}
		shown += "?" + strings.Join(pairs, "&")
	}
	if fragment != "" {
		return shown + "#" + f.mask(fragment, false)
	} else if hasFragment {
		return shown + "#"
	}
	return shown
}

var credentialName = regexp.MustCompile(`(?i)token|key|secret|pass|pwd|auth|sig|cred|code|session|jwt`)

// pair keeps a parameter's name only if it has a value: alone, it may be a token, padded with "=" or not.
func (f *Finder) pair(text string) string {
	name, value, _ := strings.Cut(text, "=")
	switch {
	case text == "":
		return ""
	case strings.Trim(value, "=") == "" || !namePattern.MatchString(name):
		return f.mask(text, false)
	}
	return name + "=" + f.mask(value, f != nil && credentialName.MatchString(name))
}

// cutAuthority splits what follows a scheme in front of its path, query or fragment.
func cutAuthority(text string) (authority, rest string) {
	end := strings.IndexAny(text, "/?#")
	if end < 0 {
		return text, ""
	}
	if text[end] == '/' {
		end = len(strings.TrimRight(text[:end], `\`))
	}
	return text[:end], text[end:]
}
