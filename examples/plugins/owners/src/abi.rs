//! Version 1 of registrar's plugin ABI. You should not need to change this file.

use serde_json::{json, Value};
use std::cell::RefCell;

thread_local! {
    // The host reads and writes these between calls, so they must outlive each one.
    static INPUT: RefCell<Vec<u8>> = RefCell::new(Vec::new());
    static OUTPUT: RefCell<String> = RefCell::new(String::new());
}

#[no_mangle]
pub extern "C" fn registrar_v1_alloc(len: usize) -> *mut u8 {
    INPUT.with(|input| {
        let mut input = input.borrow_mut();
        input.resize(len, 0);
        input.as_mut_ptr()
    })
}

#[no_mangle]
pub extern "C" fn registrar_v1_mutate(_ptr: usize, _len: usize) -> u64 {
    answer(crate::mutate)
}

#[no_mangle]
pub extern "C" fn registrar_v1_validate(_ptr: usize, _len: usize) -> u64 {
    answer(crate::validate)
}

fn answer(phase: fn(&Value) -> Result<Value, String>) -> u64 {
    let result = INPUT
        .with(|input| serde_json::from_slice(&input.borrow()))
        .map_err(|error| error.to_string())
        .and_then(|input| phase(&input));
    OUTPUT.with(|output| {
        output.replace(result.unwrap_or_else(|error| json!({ "error": error })).to_string());
        let output = output.borrow();
        (output.as_ptr() as u64) << 32 | output.len() as u64
    })
}
