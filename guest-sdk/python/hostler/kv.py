"""The app's key-value store. Each call is atomic. Text is stored as UTF-8, and `ttl` is in seconds."""

from collections.abc import Iterator

from wit_world.imports import kv

from ._host import call, data, integer, millis, text

_PAGE = 1000


def get(key: str) -> bytes | None:
    return call(kv.get, text(key))


def set(key: str, value: bytes | str, *, ttl: float | None = None) -> None:
    call(kv.set, text(key), data(value), millis(ttl, 8))


def delete(key: str) -> bool:
    """Says whether there was such a key."""
    return call(kv.delete, text(key))


def increment(key: str, by: int = 1, *, ttl: float | None = None) -> int:
    """Adds to a number in decimal text, and returns the sum. `ttl` applies only if this makes the key."""
    return call(kv.increment, text(key), integer(by, 8, signed=True), millis(ttl, 8))


def swap(key: str, old: bytes | str | None, new: bytes | str | None, *, ttl: float | None = None) -> bool:
    """Stores `new` if the value is `old`, and says whether it was. `None` stands for no such key."""
    before, after = (None if value is None else data(value) for value in (old, new))
    return call(kv.swap, text(key), before, after, millis(ttl, 8))


def keys(prefix: str = "") -> Iterator[str]:
    """In the order of their bytes."""
    after = None
    while True:
        page = call(kv.keys, text(prefix), after, _PAGE)
        yield from page.keys
        if not page.more:
            return
        after = page.keys[-1]
