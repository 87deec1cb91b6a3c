// Tags each service with the zone of its IPv4 address, in place of any zone tag
// that it gave itself.
//
// Parameters: `zones = { "10.1.0.0/16" = "eu-1a" }`. The longest prefix wins.
import { Json } from "./json";

const PREFIX = "zone=";

export function configure(params: Json): string {
  const zones = params.get("zones");
  for (let i = 0; i < zones.keys.length; i++) {
    if (prefixLength(zones.keys[i]) < 0 || zones.items[i].text == "") {
      return "params.zones must map IPv4 ranges to names; see " + zones.keys[i];
    }
  }
  return "";
}

export function mutate(input: Json): Json {
  const claimed = input.get("service").get("tags").items.filter((tag) => tag.text.startsWith(PREFIX));
  const answer = Json.object().set("remove_tags", claimed);
  const zone = zoneOf(input);
  return zone == "" ? answer : answer.set("add_tags", [PREFIX + zone]);
}

export function validate(input: Json): Json {
  const outside = addressOf(input) >= 0 && zoneOf(input) == "";
  return outside ? Json.object().set("warn", ["its address is in no known zone"]) : Json.object();
}

function zoneOf(input: Json): string {
  const address = addressOf(input);
  const zones = input.get("params").get("zones");
  let best = "";
  let bestLength = -1;
  for (let i = 0; address >= 0 && i < zones.keys.length; i++) {
    const length = prefixLength(zones.keys[i]);
    if (length > bestLength && parseIPv4(zones.keys[i].split("/")[0]) >> (32 - length) == address >> (32 - length)) {
      best = zones.items[i].text;
      bestLength = length;
    }
  }
  return best;
}

// Returns -1 for anything but a range such as 10.1.0.0/16.
function prefixLength(range: string): i32 {
  const parts = range.split("/");
  if (parts.length != 2 || parseIPv4(parts[0]) < 0) return -1;
  const length = i32.parse(parts[1], 10);
  return length <= 32 && length.toString() == parts[1] ? length : -1;
}

function addressOf(input: Json): i64 {
  return parseIPv4(input.get("service").get("address").text);
}

// Returns -1 for anything else, such as a host name.
function parseIPv4(text: string): i64 {
  const parts = text.split(".");
  let address: i64 = 0;
  for (let i = 0; i < parts.length; i++) {
    const part = i32.parse(parts[i], 10);
    if (part < 0 || part > 255 || part.toString() != parts[i]) return -1;
    address = (address << 8) | part;
  }
  return parts.length == 4 ? address : -1;
}
