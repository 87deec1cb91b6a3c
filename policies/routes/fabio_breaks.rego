# What stops the table for every service.
package registrar.lib.routes.fabio

import data.registrar.lib.std

faults contains $"{cause}, so Fabio takes no change of any service's routes; {remedy}" if {
	is_used
	some [cause, remedy] in breaks
}

# A malformed host is worse: Fabio takes the table, and then fails every request.
faults contains $`tag "{entry.tag}" has a malformed pattern, so Fabio fails for every service; write a class as [a-z] or [abc]` if {
	some entry in entries
	[host, path] := host_and_path(plain(entry.source))
	some text in [lower(host), path]
	not is_glob(text)
}

# Fabio reads no further than a line of 64 KiB, and drops the routes of the lines after it.
faults contains "the tags are too long for Fabio, which then drops other services' routes; keep them below 60,000 bytes" if {
	some entry in entries
	line := sprintf("%q", [concat(",", array.concat(other_tags, [entry.tag, input.service.name]))])
	count(base64.encode(line)) > 80000
}

other_tags := [trim_space(tag) | some tag in input.service.tags; not is_route(tag)]

breaks contains [$`tag "{tag}" has a double quote`, "remove the quote"] if {
	some tag in other_tags
	contains(tag, `"`)
}

breaks contains [$`tag "{entry.tag}" has a double quote in an option`, "remove the quote"] if {
	some entry in entries
	some option in entry.options
	contains(option, `"`)
	not forms[split(option, "=")[0]]
}

breaks contains [$`tag "{entry.tag}" has white space in its route`, "put a plain space before its options"] if {
	some entry in entries
	regex.match(`\s`, entry.source)
}

breaks contains [$`the name "{input.service.name}" has white space`, "rename the service"] if regex.match(`\s`, trim_space(input.service.name))

breaks contains [$`the address "{input.service.address}" is no host`, "write an IP address or a host's name, and nothing else"] if {
	not regex.match(`^[\pL\pN_.~-]*$`, input.service.address)
	not is_plain_ip(input.service.address)
}

is_glob(text) if {
	not regex.match(`[\x00\x{fffd}]`, text)
	class := `\[(?:!?([^!])-(.)|!(!)-(.)|!(?:\\.|[^\]\\])(?:(?:\\.|[^\]\\-])(?:\\.|[^\]\\])*)?|(?:\\.|[^\]\\!])(?:(?:\\.|[^\]\\-])(?:\\.|[^\]\\])*)?)\]`
	regex.match($`(?s)^(?:\\.|[^\[\\]|{class})*\\?$`, text)
	every match in regex.find_all_string_submatch_n($`(?s)\\.|{class}`, text, -1) {
		concat("", [match[1], match[3]]) <= concat("", [match[2], match[4]])
	}
}

is_plain_ip(address) if {
	not contains(address, "%")
	std.is_ip(address)
}
