"""Copies the app and the SDK below the folder given, and writes a world that exports what app.py defines.

It is a copy because componentize-py writes to the folders that it reads, and searches all below them.
"""

import shutil
import symtable
import sys
from pathlib import Path

SDK = Path(__file__).parent
IMPORTS = ["types", "context", "streaming", "realtime", "next", "outbound", "kv", "sql"]
EXPORTS = {"app": "handler", "middleware": "middleware", "on_socket": "events"}


def left_out(folder: str, names: list[str]) -> list[str]:
    unwanted = {"__pycache__", "node_modules"} | (
        {"target", "hostler-sdk", "hostler"} if folder == "." else set()
    )
    return [
        name
        for name in names
        if name.startswith(".") or name in unwanted or Path(folder, name, "pyvenv.cfg").exists()
    ]


def exports(source: bytes) -> list[str]:
    try:
        symbols = symtable.symtable(source.decode("utf-8-sig"), "app.py", "exec").get_symbols()
    except (SyntaxError, UnicodeError):
        # The guest's Python may be newer than this one, so it is the judge.
        return list(EXPORTS.values())
    names = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    return [export for name, export in EXPORTS.items() if name in names]


def main(out: Path) -> None:
    app, stage = Path("app.py"), out / "app"
    chosen = exports(app.read_bytes()) if app.exists() else []
    if not chosen:
        sys.exit("error: there is nothing to build\n  = define `app`, `middleware` or `on_socket` in app.py")
    shutil.rmtree(stage, ignore_errors=True)
    shutil.copytree(".", stage, ignore=left_out, ignore_dangling_symlinks=True)
    shutil.copytree(SDK / "hostler", stage / "hostler", ignore=left_out)
    shutil.copy(SDK / "hostler_exports.py", stage)

    # One world, since componentize-py fails to merge several that share a resource.
    shutil.rmtree(out / "wit", ignore_errors=True)
    shutil.copytree(SDK / "wit", out / "wit")
    items = " ".join([f"import {name};" for name in IMPORTS] + [f"export {name};" for name in chosen])
    (out / "wit/component.wit").write_text(f"world component {{ {items} }}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
