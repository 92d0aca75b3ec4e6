"""A running guest has no files, so the build packs those that Python may want later into its memory.

Imports, codecs, tracebacks, templates and package metadata all go through the functions that this replaces.
"""

import errno
import io
import itertools
import os
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NoReturn

# These need a terminal, a screen or other processes, or only document and install Python.
_UNUSABLE = {
    "__phello__",
    "_pyrepl",
    "config-3.14-wasm32-wasi",
    "curses",
    "ensurepip",
    "idlelib",
    "pydoc_data",
    "tkinter",
    "turtle.py",
    "turtledemo",
    "venv",
}
_NEVER_READ = (".pyc", ".pyi", ".so", ".pyd", ".dylib", ".dll", ".exe", ".c", ".h")
# The app's other files stay out, so that a key that lies beside the code is not deployed with it.
_APP_DATA = {"static", "templates"}
# Every build pays for compression, and the levels above this one gain little.
_LEVEL = 2

_files: dict[str, tuple[int, bytes]] = {}
_folders: dict[str, list[str]] = {}
_packed_at = int(time.time())
# What `os.open` has opened, numbered well above the standard streams.
_descriptors: dict[int, str] = {}
_numbers = itertools.count(1000)
_WRITING = os.O_WRONLY | os.O_CREAT


def _add(folder: str, is_wanted: Callable[[str], bool]) -> None:
    names = _folders[folder] = []
    for entry in os.scandir(folder):
        if entry.name == "__pycache__" or entry.path.removeprefix("/python/") in _UNUSABLE:
            continue
        if entry.is_dir():
            _add(entry.path, is_wanted)
        elif is_wanted(entry.path):
            with open(entry.path, "rb") as file:
                data = file.read()
            _files[entry.path] = len(data), zlib.compress(data, _LEVEL)
        else:
            continue
        names.append(entry.name)


def _find(path: Any) -> str:
    name = _descriptors.get(path, "") if isinstance(path, int) else os.path.abspath(os.fsdecode(path))
    if name not in _files and name not in _folders:
        raise FileNotFoundError(errno.ENOENT, "No such file in the component", path)
    return name


def _stat(path: Any, **_: Any) -> os.stat_result:
    name = _find(path)
    mode, size = (stat.S_IFREG | 0o444, _files[name][0]) if name in _files else (stat.S_IFDIR | 0o555, 0)
    times = {f"st_{kind}time": float(_packed_at) for kind in "amc"}
    return os.stat_result((mode, 0, 0, 1, 0, 0, size, _packed_at, _packed_at, _packed_at), times)


def _listdir(path: Any = ".") -> list[str]:
    if (name := _find(path)) not in _folders:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
    return list(_folders[name])


class _Entry:
    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, **_: Any) -> bool:
        return _find(self) in _folders

    def is_file(self, **_: Any) -> bool:
        return _find(self) in _files

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink
    stat = _stat


class _Scan(Iterator[_Entry], AbstractContextManager[Any]):
    def __init__(self, path: Any = ".") -> None:
        self._entries = iter([_Entry(path, name) for name in _listdir(path)])

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


def _refuse_write(path: Any) -> NoReturn:
    raise OSError(errno.EROFS, "A guest cannot write files: use hostler.kv or hostler.sql", path)


def _open_descriptor(path: Any, flags: int, *_: Any, **__: Any) -> int:
    if flags & _WRITING:
        _refuse_write(path)
    _descriptors[number := next(_numbers)] = _find(path)
    return number


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    *_: Any,
    **__: Any,
) -> Any:
    if mode.strip("rbt"):
        _refuse_write(file)
    if (name := _find(file)) not in _files:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), file)
    _descriptors.pop(file, None)
    binary = io.BytesIO(zlib.decompress(_files[name][1]))
    binary.name = name
    return binary if "b" in mode else io.TextIOWrapper(binary, encoding or "utf-8", errors, newline)


def pack(app: str) -> None:
    _add(app, lambda path: path.endswith(".py") or not _APP_DATA.isdisjoint(path.split("/")))
    for folder in sys.path:
        if folder not in _folders and folder != sys.pycache_prefix and os.path.isdir(folder):
            _add(folder, lambda path: not path.endswith(_NEVER_READ))

    replacements: dict[int, object] = {
        id(open): _open,
        id(io.open_code): lambda path: _open(path, "rb"),
        id(os.stat): _stat,
        id(os.lstat): _stat,
        id(os.fstat): _stat,
        id(os.listdir): _listdir,
        id(os.scandir): _Scan,
        id(os.open): _open_descriptor,
        id(os.close): lambda number: _descriptors.pop(number, None),
    }
    # Modules such as `tokenize` keep these functions under names of their own.
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        for name, value in list(names.items()):
            if id(value) in replacements:
                setattr(module, name, replacements[id(value)])
