#!/bin/sh
# Checks the Python SDK, its templates, its contract app and its benchmark peer. Run it from the repository's root.
# It needs componentize-py, Flask, Starlette, mypy and ruff in target/interop/venv.
set -eu

bin=${PYTHON_TOOLS:-target/interop/venv/bin}
sdk=guest-sdk/python
contract=host/interop/guests/python
peer=benches/guests/wasi-python
out=target/interop/python-lint

# The guest's Python is 3.14, but stage.py runs on the developer's.
set -- --config host/interop/pyproject.toml --no-cache --target-version py312
"$bin/ruff" check "$@" --config 'lint.isort.known-first-party = ["hostler", "frameworks"]' "$sdk" "$contract" "$peer"
"$bin/ruff" format --check "$@" "$sdk" "$contract" "$peer"

rm -rf "$out/hostler" "$out/wasi"
"$bin/componentize-py" --quiet -d wit -w imports bindings "$out/hostler"
"$bin/componentize-py" --quiet -d "$(sh "$peer/wit.sh")" -w bindings bindings "$out/wasi"

# check BINDINGS FILE...: the bindings are not ours to fix, so they are followed silently.
check() {
    bindings=$1
    shift
    MYPYPATH=$out/$bindings:$sdk "$bin/mypy" --strict --python-version 3.14 --follow-imports silent \
        --cache-dir "$out/cache-$bindings" "$@"
}
check hostler "$sdk/hostler" "$sdk"/*.py "$contract"/*.py
check hostler "$sdk/template/handler/app.py"
check hostler "$sdk/template/middleware/app.py"
check wasi "$peer/app.py"
