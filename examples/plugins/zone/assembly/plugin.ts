// Tags each service with the zone of its IPv4 address.
//
// Parameters: `zones = { "10.1.0.0/16" = "eu-1a" }`. The longest prefix wins.
import { JSON } from "assemblyscript-json/assembly";

export function mutate(input: JSON.Obj): JSON.Obj {
  const zone = zoneOf(input);
  return zone == "" ? new JSON.Obj() : answer("add_tags", "zone=" + zone);
}

export function validate(input: JSON.Obj): JSON.Obj {
  const outside = addressOf(input) >= 0 && zoneOf(input) == "";
  return outside ? answer("warn", "its address is in no known zone") : new JSON.Obj();
}

function zoneOf(input: JSON.Obj): string {
  const address = addressOf(input);
  const zones = input.getObj("params")!.getObj("zones");
  let best = "";
  let bestLength = -1;
  for (let i = 0; zones && address >= 0 && i < zones.keys.length; i++) {
    const cidr = zones.keys[i].split("/");
    const length = cidr.length > 1 ? i32.parse(cidr[1]) : 32;
    if (length > bestLength && parseIPv4(cidr[0]) >> (32 - length) == address >> (32 - length)) {
      best = zones.getString(zones.keys[i])!.valueOf();
      bestLength = length;
    }
  }
  return best;
}

function addressOf(input: JSON.Obj): i64 {
  return parseIPv4(input.getObj("service")!.getString("address")!.valueOf());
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

function answer(key: string, item: string): JSON.Obj {
  const list = new JSON.Arr();
  list.push(new JSON.Str(item));
  const object = new JSON.Obj();
  object.set(key, list);
  return object;
}
