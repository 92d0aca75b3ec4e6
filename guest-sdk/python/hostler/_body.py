"""A body from the host."""

import io
from collections.abc import Buffer, Iterable

from wit_world.imports import types

from . import _host, errors

CHUNK = 64 * 1024
EMPTY = types.Body_Empty()


class Body(io.RawIOBase):
    """A binary file that reads as the body arrives. Passed on, what is left of it stays in the host."""

    def __init__(self, wire: types.Body) -> None:
        self._bytes = wire.value if isinstance(wire, types.Body_Bytes) else b""
        self._content = wire.value if isinstance(wire, types.Body_Held) else None
        if self._content is not None:
            _host.owned.add(self._content)

    @property
    def length(self) -> int | None:
        """How many bytes are left, when that is known."""
        return len(self._bytes) if self._content is None else self._held().length()

    def chunk(self, most: int = CHUNK) -> bytes:
        """Waits for the next bytes, and returns none at the end."""
        if self._content is None:
            chunk, self._bytes = self._bytes[:most], self._bytes[most:]
            return chunk
        while most and (arrived := _host.call(self._held().read, min(most, CHUNK))) is not None:
            if arrived:
                _host.bytes_read += len(arrived)
                return arrived
        return b""

    def __next__(self) -> bytes:
        """Iteration yields chunks and not lines, as a WSGI server expects of a response."""
        if chunk := self.chunk():
            return chunk
        raise StopIteration

    def readable(self) -> bool:
        return True

    def readall(self) -> bytes:
        return b"".join(self)

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer).cast("B")
        chunk = self.chunk(len(view))
        view[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        if self._content is not None:
            _host.drop(self._content)
        super().close()

    def _held(self) -> types.Content:
        if self._content is None or self._content not in _host.owned:
            raise errors.Closed("this body is closed or passed on, or its request is over")
        return self._content


type Payload = Body | bytes | str | Iterable[bytes]


def whole(body: Payload) -> types.Body:
    """A body for one record. One that the host holds is given up."""
    if isinstance(body, Body):
        if body._content is not None:
            content = body._held()
            _host.owned.remove(content)
            return types.Body_Held(content)
        body = body._bytes
    data = _host.data(body) if isinstance(body, str | Buffer) else b"".join(body)
    return types.Body_Bytes(data) if data else EMPTY
