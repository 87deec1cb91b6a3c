package redact

import (
	"regexp"
	"strings"
)

var (
	// urlStart finds what may start a URL, or the part of one that holds a secret.
	urlStart = regexp.MustCompile(strings.Join([]string{
		schemeName + slashes,
		`//[\w.%-]*:[^\s"]*@`,
		`[\w.%-]*:[^\s"/][^\s"]*@[\w.\[\]:-]+(:\d+\b|[/(])`,           // a password, before a host with a port or a path
		`[\w.%-]+:/[^\s"/][^\s"]*@[\w.\[\]:-]+:\d+\b`,                 // one that starts with a slash
		`[\w.%-]+:[^\s"/]+@(` + ipAddress + `|[A-Za-z]([\w.:-]*\w)?)`, // one before a bare host
		`[\w.%+~-]+=*@[\w.\[\]:-]+:\d{2,5}\b`,                         // a token in place of a user
		`\?\w[\w.\[\]%&-]*=`,
	}, "|"))
	// ordinary is what urlStart finds in text that holds no secret. Each is as likely as a password would be.
	ordinary = regexp.MustCompile(`^(` + strings.Join([]string{
		`[^/?]+@[A-Za-z][\w-]*(\.[\w-]+)+`,                      // a labelled e-mail address
		`[\w.%-]+(:[\w.-]+)?@sha\d+:[0-9a-f]+`,                  // an image
		`(service|_service_maintenance):[\w.-]+@[\w.-]+(:\d)?`,  // the ID of a check
		`[\w./:-]+@[\w.-]+\.(hcl|json|nomad|rego|ya?ml)(:\d+)*`, // a place in a file
	}, "|") + `)$`)
	// restOfPassword follows a space in one that starts like a port.
	restOfPassword = regexp.MustCompile(`^ [^\s"@:/]*@[\w.\[\]-]+(:\d+\b|/)`)
	// restOfQuery follows a space in a value, up to the next parameter.
	restOfQuery = regexp.MustCompile(`^[.,;)]*( [^\s"&?:]*){1,8}&[\w.\[\]%-]+=`)
	// urlEnd is a space, or a quote that ends a string of JSON.
	urlEnd = regexp.MustCompile(`\s|\\*"[,:}\]]`)
	// placeInBundle is a file and a line after the name of a bundle, in which a digest stands for the query.
	placeInBundle = regexp.MustCompile(`^[^?#]+\?(?:[0-9a-f]{8}|` + Mask + `)(/[\w./-]+\.(?:rego|json|ya?ml)(?::\d+)*)$`)
)

// Text returns words for people with each URL in them as [Target] leaves it.
func Text(text string) string { return (*Finder)(nil).Text(text) }

// argument is [Text] for one argument of a command, in which a URL that is all of it may hold spaces.
func (f *Finder) argument(arg string) string {
	if strings.Contains(arg, "://") && arg[0] != '/' && schemePattern.MatchString(arg) {
		return f.Target(arg)
	}
	return f.Text(arg)
}

// Text is the function of that name.
func (f *Finder) Text(text string) string {
	if !strings.ContainsAny(text, "@?") && !strings.Contains(text, "://") {
		return text
	}
	var shown strings.Builder
	for line := range strings.Lines(text) {
		for start := urlStart.FindStringIndex(line); start != nil; start = urlStart.FindStringIndex(line) {
			if ordinary.MatchString(line[start[0]:start[1]]) {
				shown.WriteString(line[:start[1]])
				line = line[start[1]:]
				continue
			}
			url := urlAt(line[start[0]:], start[1]-start[0])
			shown.WriteString(line[:start[0]])
			if url[0] == '?' {
				shown.WriteString(f.afterHost(url))
			} else {
				shown.WriteString(f.Target(url))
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
	authority, rest := cutAuthority(url[len(schemePattern.FindString(url)):])
	if !strings.Contains(url, "@") && hasBadPort(authority) {
		if at := strings.IndexByte(line[:min(len(line), len(url)+maxPasswordLength)], '@'); at >= 0 {
			return wordAt(line, at+1)
		}
	}
	if more := restOfPassword.FindString(line[len(url):]); more != "" && rest == "" && strings.Contains(authority, ":") {
		url = wordAt(line, len(url)+len(more))
	}
	for strings.Contains(url, "?") {
		more := restOfQuery.FindString(line[len(url):])
		if more == "" {
			break
		}
		url = wordAt(line, len(url)+len(more))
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
