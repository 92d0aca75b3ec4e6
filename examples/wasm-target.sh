#!/bin/sh
# Installs Rust's wasm32-wasip2 target if it is missing.
[ -d "$(rustc --print target-libdir --target wasm32-wasip2)" ] || rustup target add wasm32-wasip2
