"""Calls to the host: their errors, their arguments, and the handles that they leave."""

from collections.abc import Buffer, Callable
from typing import Any

from componentize_py_types import Err
from wit_world.imports import streaming, types

from . import errors

_ERRORS: dict[Any, type[errors.Error]] = {
    types.Error_Closed: errors.Closed,
    types.Error_TooLarge: errors.TooLarge,
    types.Error_Timeout: errors.Timeout,
    types.Error_Denied: errors.Denied,
    types.Error_Unavailable: errors.Unavailable,
    types.Error_Failed: errors.Failed,
    types.Error_Invalid: errors.Invalid,
    types.Error_Upstream: errors.Upstream,
    types.Error_Conflict: errors.Conflict,
    types.Error_Full: errors.Full,
    types.Error_Other: errors.Error,
}

type Handle = types.Content | streaming.Writer

# The handles that the current call owns.
owned: set[Handle] = set()
# False during the build, when there is no host.
is_running = False
# Of bodies, since the last collection.
bytes_read = 0


def call[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if not is_running:
        raise RuntimeError(
            "a module's top level runs during the build: call Hostler while handling a request"
        )
    try:
        return function(*args, **kwargs)
    except Err as failure:
        kind = _ERRORS[type(failure.value)]
        raise kind(getattr(failure.value, "value", kind.__name__.lower())) from None


def wire_error(error: BaseException) -> types.Error:
    case: Any = next((case for case, kind in _ERRORS.items() if isinstance(error, kind)), types.Error_Other)
    message = str(error) if isinstance(error, errors.Error) else f"uncaught {type(error).__name__}"
    wire: types.Error = case(message.encode(errors="replace").decode()) if case.__match_args__ else case()
    return wire


def drop(handle: Handle) -> None:
    if handle in owned:
        owned.remove(handle)
        handle.__exit__(None, None, None)


# The bindings trap on a value that does not fit its type, so these raise first.


def text(value: str) -> str:
    str.encode(value)
    return value


def data(value: Buffer | str) -> bytes:
    if type(value) is bytes:
        return value
    return value.encode() if isinstance(value, str) else bytes(memoryview(value))


def integer(value: int, size: int, *, signed: bool = False) -> int:
    int.to_bytes(value, size, signed=signed)
    return int(value)


def millis(seconds: float | None, size: int = 4) -> int | None:
    return None if seconds is None else min(max(0, round(seconds * 1000)), (1 << size * 8 - 1) - 1)
