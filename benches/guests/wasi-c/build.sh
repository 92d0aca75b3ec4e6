#!/bin/sh
# build.sh OUT.wasm
set -eu

here=$(cd "$(dirname "$0")" && pwd)
wit=$(sh "$here/../wasi-python/wit.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
${CC:-$(command -v clang-19 || echo clang)} --target=wasm32-wasi -O2 -mexec-model=reactor -Wl,--strip-debug \
    "$here/app.c" -o "$work/core.wasm"
"${HOSTLER:-hostler}" wrap "$work/core.wasm" --wit "$wit" -o "$1"
