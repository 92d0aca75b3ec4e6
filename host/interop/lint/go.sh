#!/bin/sh
# Checks the Go SDK, its templates, example and contract app, and its benchmark peer. Run it from the repository's root.
# It needs Go 1.26, in target/interop/go or on PATH.
set -eu

PATH=$PWD/target/interop/go/bin:$PATH
export GOOS=wasip1 GOARCH=wasm
sdk=guest-sdk/go
contract=host/interop/guests/go
peer=benches/guests/wasi-go
example=examples/polyglot/go

unformatted=$(gofmt -d "$sdk" "$contract" "$peer" "$example") || true
if [ -n "$unformatted" ]; then
    echo "$unformatted"
    exit 1
fi

# The templates are within the SDK's module.
go vet -C "$sdk" ./...
go vet -C "$peer" .
go vet -C "$example" .

app=$(mktemp -d)
trap 'rm -rf "$app"' EXIT
cp "$sdk/template/common/go.mod" "$contract"/*.go "$app"
ln -s "$PWD/$sdk" "$app/hostler-sdk"
go vet -C "$app" .
