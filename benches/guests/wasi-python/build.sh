#!/bin/sh
# build.sh OUT.wasm
set -eu

here=$(cd "$(dirname "$0")" && pwd)
root=$here/../../..
tools=$root/target/benches/componentize-py

if [ ! -x "$tools/bin/componentize-py" ]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install -q --disable-pip-version-check componentize-py==0.25.1
fi

wit=$(sh "$here/wit.sh")

# componentize-py writes bytecode beside the source.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$here/app.py" "$work"
VIRTUAL_ENV=$tools "$tools/bin/componentize-py" --quiet -d "$wit" -w bindings componentize -p "$work" app -o "$1"
