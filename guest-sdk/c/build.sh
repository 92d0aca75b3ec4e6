#!/bin/sh
# Builds the working folder's *.c and src/*.c into target/app.wasm. It takes CC, CFLAGS and LDFLAGS.
set -eu
sdk=$(dirname "$0")
hostler=${HOSTLER:-hostler}
"$hostler" doctor --lang c --quiet
cc="${CC:-$(command -v clang-19 || echo clang)} --target=wasm32-wasi"

rm -rf target/objects
mkdir -p target/objects
count=0
for source in ./*.c src/*.c "$sdk"/src/*.c; do
    [ -f "$source" ] || continue
    count=$((count + 1))
    $cc -O2 -mbulk-memory -Wall -Wextra -I"$sdk" ${CFLAGS:-} -c "$source" -o "target/objects/$count.o"
done
# With no -O here, clang does not run wasm-opt, which drops the names that backtraces show.
# With the stack first, an overflow traps instead of overwriting data.
$cc -mexec-model=reactor -Wl,--strip-debug,--stack-first,-z,stack-size=262144 target/objects/*.o ${LDFLAGS:-} -o target/core.wasm
"$hostler" wrap target/core.wasm --wit "$sdk/wit" -o target/app.wasm.new
mv target/app.wasm.new target/app.wasm
