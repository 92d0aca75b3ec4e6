//! A `hostler:http` handler without the SDK or `std`. It loops for ever at `/spin`, and otherwise answers
//! with 11 bytes from its data segment, which the benchmarks overwrite to make distinct components.

#![no_std]

extern crate alloc;

mod runtime;

use alloc::vec::Vec;
use core::hint::{black_box, spin_loop};

use exports::hostler::http::handler::{Error, Guest, Request, Response};
use hostler::http::types::Body;

wit_bindgen::generate!({ path: "../../../wit", world: "service" });

struct Minimal;

export!(Minimal);

impl Guest for Minimal {
    fn handle(request: Request) -> Result<Option<Response>, Error> {
        if let b"/spin" = request.target.as_bytes() {
            loop {
                spin_loop();
            }
        }
        // Otherwise the text becomes constants in the code, where it cannot be found.
        let body = Body::Bytes(black_box(br#"{"ok":true}"#).to_vec());
        Ok(Some(Response { status: 200, headers: Vec::new(), body }))
    }
}
