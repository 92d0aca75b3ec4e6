#!/bin/sh
# Prints the folder of the WASI WIT, which comes with the wasmtime-wasi-http crate.
set -eu

cargo metadata --format-version 1 --manifest-path "$(dirname "$0")/../../../Cargo.toml" | python3 -c '
import json, os, sys
crate = next(p for p in json.load(sys.stdin)["packages"] if p["name"] == "wasmtime-wasi-http")
print(os.path.dirname(crate["manifest_path"]) + "/wit")'
