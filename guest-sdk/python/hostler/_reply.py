"""The current call's reply, which leaves as one record if it can and as a stream if it must."""

import time

from wit_world.imports import streaming, types

from . import _headers, _host
from ._body import EMPTY, Body, Payload, whole


class Reply:
    status = 0
    fields: list[tuple[bytes, bytes]]
    writer: streaming.Writer | None = None
    is_complete = False
    # The response that opens a connection. A framework carries its head, and would wait forever on its body.
    accepted: tuple[int, Body] | None = None
    _body: types.Body = EMPTY

    def start(self, status: int, fields: list[tuple[bytes, bytes]]) -> None:
        if not 100 <= status <= 999:
            raise ValueError(f"{status} is not a status")
        self.status, self.fields = int(status), fields

    def write(self, chunk: bytes) -> None:
        if not chunk:
            return
        # Frameworks hand over even a whole body through an iterator, and only its length tells.
        if self.writer is None and (b"content-length", b"%d" % len(chunk)) in self.fields:
            self.end(chunk)
        else:
            self._check()
            _host.call(self._open().write, _host.data(chunk))

    def end(self, body: Payload = b"") -> None:
        if self.is_complete and not body:
            return
        self._check()
        if self.writer is not None:
            self._finish(whole(body.readall() if isinstance(body, Body) else body))
        elif self.accepted is not None and self.accepted[0] == self.status:
            self.fields = [field for field in self.fields if field[0] != b"content-length"]
            self._body = whole(self.accepted[1])
        else:
            self._body = whole(body)
        self.is_complete = True

    def flush(self) -> None:
        """Sends what there is, for an app that goes on working or waiting."""
        if not self.status or self.writer is not None or self.accepted is not None:
            return
        if not self.is_complete:
            self._open()
        elif not isinstance(self._body, types.Body_Held):
            self._finish(self._body)

    def wait(self, seconds: float) -> None:
        """Raises `Closed` as soon as nobody reads the stream."""
        self.flush()
        if self.writer is None or self.is_complete:
            time.sleep(seconds)
        else:
            _host.call(self.writer.pause, int(seconds * 1000) + 1)

    def record(self) -> types.Response | None:
        if not self.is_complete or self.writer is not None:
            return None
        return types.Response(self.status, _headers.pack(self.fields), self._body)

    def _check(self) -> None:
        if not self.status or self.is_complete:
            raise RuntimeError("the response has not been started, or is complete")

    def _open(self) -> streaming.Writer:
        if self.writer is None:
            self.writer = _host.call(streaming.respond, self.status, _headers.pack(self.fields))
            _host.owned.add(self.writer)
        return self.writer

    def _finish(self, last: types.Body) -> None:
        writer = self._open()
        if isinstance(last, types.Body_Bytes):
            _host.call(writer.write, last.value)
        _host.owned.remove(writer)
        self.is_complete = True
        _host.call(streaming.Writer.finish, writer, b"")


current = Reply()
