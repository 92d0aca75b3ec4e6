//! Hostler's native middleware and handlers. They know nothing of wasm or sockets.
#![forbid(unsafe_code)]

pub mod files;
