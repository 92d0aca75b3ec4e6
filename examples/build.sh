#!/bin/sh
# Builds one of the examples' crates and puts NAME.wasm in the current folder. They share a target folder, so the
# SDK is compiled once. An app of your own needs only `cargo build --release --target wasm32-wasip2`.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/examples/wasm-target.sh"
cargo build --manifest-path "$root/Cargo.toml" --package "$1" --profile guest --target wasm32-wasip2 \
  --target-dir "$root/target/guests"
# By rename, so that a server never reads half a file.
cp "$root/target/guests/wasm32-wasip2/guest/$1.wasm" ".$$.wasm"
mv ".$$.wasm" "$1.wasm"
