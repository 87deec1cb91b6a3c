//! Version 1 of registrar's plugin ABI. You should not need to change this file.

use serde_json::{json, Value};
use std::cell::RefCell;

thread_local! {
    // The host reads and writes these between calls, so they must outlive each one.
    static INPUT: RefCell<Vec<u8>> = RefCell::new(Vec::new());
    static OUTPUT: RefCell<String> = RefCell::new(String::new());
    static PARAMS: RefCell<Value> = RefCell::new(Value::Null);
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
pub extern "C" fn registrar_v1_configure(_ptr: usize, _len: usize) -> u64 {
    reply(read().and_then(|params| {
        crate::configure(&params)?;
        PARAMS.with(|kept| kept.replace(params));
        Ok(json!({}))
    }))
}

#[no_mangle]
pub extern "C" fn registrar_v1_mutate(_ptr: usize, _len: usize) -> u64 {
    answer(crate::mutate)
}

#[no_mangle]
pub extern "C" fn registrar_v1_validate(_ptr: usize, _len: usize) -> u64 {
    answer(crate::validate)
}

/// Lends the parameters to a phase as input["params"], without copying them.
fn answer(phase: fn(&Value) -> Result<Value, String>) -> u64 {
    reply(read().and_then(|mut input| {
        input["params"] = PARAMS.with(RefCell::take);
        let result = phase(&input);
        PARAMS.with(|kept| kept.replace(input["params"].take()));
        result
    }))
}

fn read() -> Result<Value, String> {
    INPUT.with(|input| serde_json::from_slice(&input.borrow())).map_err(|error| error.to_string())
}

fn reply(result: Result<Value, String>) -> u64 {
    OUTPUT.with(|output| {
        output.replace(result.unwrap_or_else(|error| json!({ "error": error })).to_string());
        let output = output.borrow();
        (output.as_ptr() as u64) << 32 | output.len() as u64
    })
}
