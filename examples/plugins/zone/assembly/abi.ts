// Version 1 of registrar's plugin ABI. You should not need to change this file.
import { JSON } from "assemblyscript-json/assembly";
import { mutate, validate } from "./plugin";

// The host reads and writes these between calls, so they must outlive each one.
let input = new Uint8Array(0);
let output = new ArrayBuffer(0);

export function registrar_v1_alloc(len: i32): usize {
  input = new Uint8Array(len);
  return input.dataStart;
}

export function registrar_v1_mutate(ptr: usize, len: i32): u64 {
  return reply(mutate(<JSON.Obj>JSON.parse(input)));
}

export function registrar_v1_validate(ptr: usize, len: i32): u64 {
  return reply(validate(<JSON.Obj>JSON.parse(input)));
}

function reply(answer: JSON.Obj): u64 {
  output = String.UTF8.encode(answer.stringify());
  return (u64(changetype<usize>(output)) << 32) | u64(output.byteLength);
}
