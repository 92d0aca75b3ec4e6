#!/bin/sh
# build.sh OUT.wasm
set -eu

here=$(cd "$(dirname "$0")" && pwd)
wit=$(sh "$here/../wasi-python/wit.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
GOOS=wasip1 GOARCH=wasm go build -C "$here" -buildmode=c-shared -buildvcs=false -o "$work/core.wasm" .
"${HOSTLER:-hostler}" wrap "$work/core.wasm" --wit "$wit" -o "$1"
