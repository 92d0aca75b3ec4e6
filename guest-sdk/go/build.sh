#!/bin/sh
# Builds the Go app in the working folder into target/app.wasm.
set -eu
sdk=$(dirname "$0")
hostler=${HOSTLER:-hostler}
"$hostler" doctor --lang go --quiet

mkdir -p target
# The SDK takes memory from below the garbage collector, by two of the runtime's unexported functions.
GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -buildvcs=false -trimpath -ldflags=-checklinkname=0 -o target/core.wasm .
"$hostler" wrap target/core.wasm --wit "$sdk/wit" -o target/app.wasm.new
mv target/app.wasm.new target/app.wasm
