#!/bin/sh
# Builds the app in the working folder into target/app.wasm.
set -eu

"${HOSTLER:-hostler}" doctor --lang js --quiet

packages() { cat package.json package-lock.json 2>/dev/null | cksum; }

# The stamp is written last, so an interrupted install starts again.
stamp=node_modules/.hostler-installed
if [ "$(packages)" != "$(cat "$stamp" 2>/dev/null)" ]; then
    # A lock file is followed but never made, since a new file would set off `hostler dev` again.
    lock=--no-package-lock
    [ ! -e package-lock.json ] || lock=--package-lock
    npm install "$lock" --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error
    packages >"$stamp"
fi

exec node "$(dirname "$0")/build/main.mjs"
