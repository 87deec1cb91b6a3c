package registrar.lib.std

# An address without an IPv6 zone, or the prefix of an IPv4-mapped one.
plain(host) := regex.replace(split(lower(host), "%")[0], `^::ffff:(\d+\.)`, "$1")

is_ip(host) if net.cidr_is_valid(concat("", [plain(host), "/32"]))

in_network(cidr, host) if {
	is_ip(host)
	net.cidr_contains(cidr, plain(host))
}

# Those of a set of CIDRs that have an address.
networks_with(cidrs, host) := {cidr |
	is_ip(host)
	some [cidr, _] in net.cidr_contains_matches(cidrs, plain(host))
}

is_loopback(host) if regex.match(`(^|\.)localhost\.?$`, lower(host))

is_loopback(host) if {
	regex.match(`^127\.|:`, host) # most fail here, which is far cheaper
	some cidr in ["127.0.0.0/8", "::1/128"]
	in_network(cidr, host)
}

# The address of the node of a service without an agent, or that a write to the catalog names. It is undefined for any other request.
catalog_node_address := input.node.address if {
	input.source.attributes.catalog_node
	input.node.address != ""
}

same_host(a, b) if lower(a) == lower(b)

same_host(a, b) if groups(a) == groups(b)

prefix_length(cidr) := to_number(split(cidr, "/")[1]) if net.cidr_is_valid(cidr)

# An address as numbers: four of 8 bits, or eight of 16.
groups(host) := [to_number(part) | some part in split(plain(host), ".")] if {
	is_ip(host)
	not contains(plain(host), ":")
} else := array.flatten([head, zeros, tail]) if {
	is_ip(host)
	not contains(host, ".")
	halves := split(concat("", [plain(host), "::"]), "::")
	head := hex_groups(halves[0])
	tail := hex_groups(halves[1])
	zeros := array.slice([0, 0, 0, 0, 0, 0, 0, 0], 0, (8 - count(head)) - count(tail))
}

hex_groups(text) := [hex_value(part) | some part in split(text, ":"); part != ""]

hex_value(text) := sum([bits.lsh(indexof("0123456789abcdef", digit), 4 * i) |
	some i, digit in split(strings.reverse(text), "")
])

# The address with its network part replaced by that of cidr.
into_network(host, cidr) := address_text([group |
	some i, own in groups(host)
	host_bits := max([0, min([width, (width * (i + 1)) - prefix_length(cidr)])])
	group := bits.lsh(bits.rsh(network[i], host_bits), host_bits) + bits.and(own, bits.lsh(1, host_bits) - 1)
]) if {
	network := groups(split(cidr, "/")[0])
	width := count(network) * 2
}

# IPv6 is written as RFC 5952 asks: the first longest run of zeros becomes "::".
address_text(parts) := concat(".", [format_int(part, 10) | some part in parts]) if {
	count(parts) == 4
} else := regex.replace(shortened, `^:([^:])|([^:]):$`, "$1$2") if {
	text := concat("", [":", concat(":", [format_int(part, 16) | some part in parts]), ":"])
	shortened := without_zero_run(text)
}

without_zero_run(text) := concat("::", [substring(text, 0, at), substring(text, at + count(run), -1)]) if {
	run := max(regex.find_n(`:0(:0)+:`, text, -1))
	at := indexof(text, run)
} else := text
