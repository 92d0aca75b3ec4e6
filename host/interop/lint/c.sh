#!/bin/sh
# Checks the C SDK, its templates, example and contract app, and its benchmark peer. Run it from the repository's root.
# It needs clang-19, clang-format-19 and wasi-libc.
set -eu

sdk=guest-sdk/c
set -- "$sdk"/src/*.c "$sdk"/template/*/*.c examples/polyglot/c/*.c host/interop/guests/c/*.c benches/guests/wasi-c/*.c

clang-format-19 --style="file:$sdk/.clang-format" --dry-run --Werror "$sdk/hostler.h" "$sdk"/src/*.h "$@"
clang-19 --target=wasm32-wasi -I"$sdk" -fsyntax-only -Wall -Wextra -Wshadow -Wconversion -Werror "$@"
clang-19 --target=wasm32-wasi -I"$sdk" --analyze --analyzer-output text -Xanalyzer -analyzer-werror "$@"
