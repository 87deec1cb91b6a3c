package redact

import (
	"regexp"
	"strings"
)

var (
	// urlStart finds a scheme, a user and a password before a host with a port or a path, or a query.
	urlStart = regexp.MustCompile(`[A-Za-z][A-Za-z0-9+.-]*://|[\w.%-]*:[^\s"/][^\s"]*@[\w.\[\]:-]+(:\d+\b|[/(])|\?[A-Za-z_][\w.-]*=`)
	// urlEnd is a space, or a quote that ends a string of JSON.
	urlEnd = regexp.MustCompile(`\s|\\*"[,:}\]]`)
	// placeInBundle is a file and a line after the name of a bundle, in which a digest stands for the query.
	placeInBundle = regexp.MustCompile(`^[^?#]+\?(?:[0-9a-f]{8}|` + Mask + `)(/[\w./-]+\.(?:rego|json|ya?ml)(?::\d+)*)$`)
)

// Text returns words for people with each URL in them as [Target] leaves it.
func Text(text string) string { return hider{}.text(text) }

// Argument is [Text] for one argument of a command, in which a URL that is all of it may hold spaces.
func Argument(arg string) string { return hider{}.argument(arg) }

func (h hider) argument(arg string) string {
	if strings.Contains(arg, "://") && schemePattern.MatchString(arg) {
		return h.target(arg)
	}
	return h.text(arg)
}

func (h hider) text(text string) string {
	if !strings.ContainsAny(text, "@?") && !strings.Contains(text, "://") {
		return text
	}
	var shown strings.Builder
	for line := range strings.Lines(text) {
		for start := urlStart.FindStringIndex(line); start != nil; start = urlStart.FindStringIndex(line) {
			url := urlAt(line[start[0]:], start[1]-start[0])
			shown.WriteString(line[:start[0]])
			if url[0] == '?' {
				shown.WriteString(h.afterHost(url))
			} else {
				shown.WriteString(h.target(url))
			}
			line = line[start[0]+len(url):]
		}
		shown.WriteString(line)
	}
	return shown.String()
}

// maxPasswordLength bounds the search for the end of a password that holds spaces.
const maxPasswordLength = 256

// urlAt returns the URL that starts a line, and is known to have a least length.
func urlAt(line string, least int) string {
	url := wordAt(line, least)
	if place := placeInBundle.FindStringSubmatch(url); place != nil {
		return strings.TrimSuffix(url, place[1])
	}
	authority, _ := cutBefore(url[len(schemePattern.FindString(url)):], "/?#")
	if !strings.Contains(url, "@") && hasBadPort(authority) {
		if at := strings.IndexByte(line[:min(len(line), len(url)+maxPasswordLength)], '@'); at >= 0 {
			return wordAt(line, at+1)
		}
	}
	return url
}

// wordAt leaves out the punctuation of the sentence around the word.
func wordAt(line string, least int) string {
	rest := line[least:]
	if end := urlEnd.FindStringIndex(rest); end != nil {
		rest = rest[:end[0]]
	}
	rest = strings.TrimRight(rest, ".,;:)]}'`\"\\")
	if !strings.HasSuffix(rest, Placeholder) {
		rest = strings.TrimSuffix(rest, ">")
	}
	return line[:least+len(rest)]
}
