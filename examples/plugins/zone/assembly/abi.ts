// Version 1 of registrar's plugin ABI. You should not need to change this file.
import { Json } from "./json";
import { mutate, validate } from "./plugin";

// The host reads and writes these between calls, so they must outlive each one.
let input = new Uint8Array(0);
let output = new ArrayBuffer(0);

export function registrar_v1_alloc(len: i32): usize {
  __collect(); // the minimal runtime frees memory only here, which makes calls faster
  input = new Uint8Array(len);
  return input.dataStart;
}

export function registrar_v1_mutate(ptr: usize, len: i32): u64 {
  return reply(mutate(Json.parse(String.UTF8.decodeUnsafe(ptr, len))));
}

export function registrar_v1_validate(ptr: usize, len: i32): u64 {
  return reply(validate(Json.parse(String.UTF8.decodeUnsafe(ptr, len))));
}

function reply(answer: Json): u64 {
  output = String.UTF8.encode(answer.toString());
  return (u64(changetype<usize>(output)) << 32) | u64(output.byteLength);
}
