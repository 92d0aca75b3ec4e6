#!/bin/sh
# Builds the crate in the working folder into target/app.wasm.
set -eu
"${HOSTLER:-hostler}" doctor --lang rust --quiet
built=${CARGO_TARGET_DIR:-target}
cargo build --release --target wasm32-wasip2 --target-dir "$built"
mkdir -p target
cp "$built/wasm32-wasip2/release/app.wasm" target/app.part
mv target/app.part target/app.wasm
