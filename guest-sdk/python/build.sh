#!/bin/sh
# Builds app.py, in the working folder, and the packages of requirements.txt into target/app.wasm.
set -eu

"${HOSTLER:-hostler}" doctor --lang python --quiet

sdk=$(cd "$(dirname "$0")" && pwd)
out=target/python
version=0.25.1
mkdir -p "$out/cache" "$out/packages/lib/site-packages"

pip_install() {
    [ -x "$out/tools/bin/pip" ] || python3 -m venv "$out/tools"
    "$out/tools/bin/pip" install --quiet --disable-pip-version-check "$@"
}

PATH=$PWD/$out/tools/bin:$PATH
if [ "$(componentize-py --version 2>/dev/null)" != "componentize-py $version" ]; then
    pip_install "componentize-py==$version"
    hash -r
fi

# A folder of their own, since all of it goes into the component. The list is kept last, so an interrupted install starts again.
wanted=$(grep -sEv '^[[:space:]]*(#|$)' requirements.txt || true)
if [ "$wanted" != "$(cat "$out/packages/installed" 2>/dev/null)" ]; then
    rm -rf "$out/packages"
    mkdir -p "$out/packages/lib/site-packages"
    [ -z "$wanted" ] || pip_install --no-compile --target "$out/packages/lib/site-packages" -r requirements.txt
    echo "$wanted" >"$out/packages/installed"
fi

python3 -I "$sdk/stage.py" "$out"

# For editors and type checkers.
rm -rf "$out/bindings"
componentize-py --quiet -d "$out/wit" -w component bindings "$out/bindings"

# The guest sees these folders as /0 and /1. Bytecode is judged by whole seconds, which is too coarse for the app's own
# files. Without VIRTUAL_ENV, the system's packages would be found too.
rm -rf "$out/cache/1"
VIRTUAL_ENV=$PWD/$out/packages RUST_BACKTRACE=0 componentize-py --quiet -d "$out/wit" -w component \
    componentize -p "$out/cache" -p "$out/app" hostler_exports -o "$out/app.wasm"
python3 -I "$sdk/mend.py" "$out/app.wasm"
mv "$out/app.wasm" target/app.wasm
