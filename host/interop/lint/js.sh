#!/bin/sh
# Checks the JavaScript SDK, its templates, example and contract app, and its benchmark peer. Run it from the repository's root.
# It needs eslint, typescript, typescript-eslint, @types/node and hono in host/interop/node_modules.
set -eu

modules=${JS_TOOLS:-$PWD/host/interop/node_modules}
PATH=$modules/.bin:$PATH
sdk=guest-sdk/js
contract=host/interop/guests/js
peer=benches/guests/wasi-js

NODE_PATH=$modules eslint --config host/interop/lint/js.config.cjs --max-warnings 0 "$sdk" "$contract" "$peer" examples/polyglot/js/src

tsc --project host/interop/lint/js.tsconfig.json
set -- --checkJs --noEmit --strict --skipLibCheck --target es2022 --typeRoots "$modules/@types"
tsc "$@" --module node20 --types node "$sdk"/build/*.mjs
tsc "$@" --lib es2022,webworker "$peer/app.js"
