// Version 1 of registrar's plugin ABI. You should not need to change this file.
import { Json } from "./json";
import * as plugin from "./plugin";

// The host reads and writes these between calls, so they must outlive each one.
let input = new Uint8Array(0);
let output = new ArrayBuffer(0);
let params = Json.object();

// The minimal runtime frees memory only when it is told to, and then visits all the parameters.
// So the larger they are, the more calls share one collection, as long as memory need not grow for that.
let callsPerCollection = 1;
let calls = 0;
let pages = 0;

function collect(): void {
  calls++;
  const hasGrown = memory.size() > pages;
  if (!hasGrown && calls < callsPerCollection) return;
  if (hasGrown && pages > 0) callsPerCollection = max(1, calls / 2);
  __collect();
  calls = 0;
  pages = memory.size();
}

export function registrar_v1_alloc(len: i32): usize {
  collect();
  input = new Uint8Array(len);
  return input.dataStart;
}

export function registrar_v1_configure(ptr: usize, len: i32): u64 {
  params = read(ptr, len);
  callsPerCollection = 1 + len / 1024;
  pages = 0;
  const refusal = isDefined(plugin.configure) ? plugin.configure(params) : "";
  return refusal == "" ? 0 : reply(Json.object().set("error", refusal));
}

export function registrar_v1_mutate(ptr: usize, len: i32): u64 {
  return reply(plugin.mutate(read(ptr, len).set("params", params)));
}

export function registrar_v1_validate(ptr: usize, len: i32): u64 {
  return reply(plugin.validate(read(ptr, len).set("params", params)));
}

function read(ptr: usize, len: i32): Json {
  return Json.parse(String.UTF8.decodeUnsafe(ptr, len));
}

function reply(answer: Json): u64 {
  output = String.UTF8.encode(answer.toString());
  return (u64(changetype<usize>(output)) << 32) | u64(output.byteLength);
}
