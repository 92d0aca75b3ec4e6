#!/bin/sh
# build.sh OUT.wasm
set -eu

here=$(cd "$(dirname "$0")" && pwd)
root=$here/../../..
tools=$root/target/benches/jco

# The SDK's own tools, so that both sides run on one engine.
packages=$root/guest-sdk/js/template/common/package.json
if ! cmp -s "$packages" "$tools/installed"; then
    mkdir -p "$tools"
    cp "$packages" "$tools"
    (cd "$tools" && npm install --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error)
    cp "$packages" "$tools/installed"
fi

wit=$(sh "$here/../wasi-python/wit.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/wit/deps"
# The engine gives fetch events to this one version of the export.
for file in "$wit"/deps/*.wit; do
    sed -E 's/@0\.2\.[0-9]+/@0.2.10/g; /@(since|deprecated)/d' "$file" >"$work/wit/deps/${file##*/}"
done
echo 'package bench:hello; world hello { export wasi:http/incoming-handler@0.2.10; }' >"$work/wit/world.wit"
"$tools/node_modules/.bin/jco" componentize "$here/app.js" --wit "$work/wit" --out "$1"
