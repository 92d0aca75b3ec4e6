"""Sends the requests of `urllib.request` and of `requests` through the host."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from .. import errors
from .._send import fetch


def _send(method: str, url: str, headers: Any, body: Any, timeout: Any) -> Any:
    """Returns an `http.client.HTTPResponse`, which both libraries build on."""
    from http import client

    fields = [
        (name, value.decode("latin-1") if type(value) is bytes else str(value)) for name, value in headers
    ]
    seconds = timeout if isinstance(timeout, int | float) else None
    body = body.read() if hasattr(body, "read") else body or b""
    answer = fetch(url, method=method, headers=fields, body=body, timeout=seconds)
    raw: Any = answer.body
    connection: Any = SimpleNamespace(makefile=lambda _: io.BufferedReader(raw))
    # The host has read the head and taken off the framing, so the body lasts until the file ends.
    response: Any = client.HTTPResponse(connection, method=method)
    response.code = response.status = answer.status
    response.reason = client.responses.get(answer.status, "")
    response.version, response.chunked, response.length, response.will_close = 11, False, None, True
    response.url = url
    response.headers = response.msg = client.HTTPMessage()
    for name, value in answer.headers.fields:
        response.headers[name] = value
    return response


@contextmanager
def urllib(module: Any) -> Iterator[None]:
    yield

    def send(_: object, request: Any) -> Any:
        try:
            response = _send(
                request.get_method(), request.full_url, request.header_items(), request.data, request.timeout
            )
        except errors.Error as error:
            raise module.URLError(error) from error
        response.msg = response.reason
        return response

    module.HTTPHandler.http_open = module.HTTPHandler.https_open = send
    module.HTTPHandler.https_request = module.HTTPHandler.http_request


@contextmanager
def requests(module: Any) -> Iterator[None]:
    yield
    urllib3, exceptions = import_module("urllib3"), import_module("requests.exceptions")

    def send(self: Any, request: Any, stream: bool = False, timeout: Any = None, **_: Any) -> Any:
        seconds = timeout[1] if isinstance(timeout, tuple) else timeout
        try:
            response = _send(request.method, request.url, request.headers.items(), request.body, seconds)
        except errors.Error as error:
            kind = exceptions.ReadTimeout if isinstance(error, errors.Timeout) else exceptions.ConnectionError
            raise kind(error, request=request) from error
        raw = urllib3.HTTPResponse(
            body=response,
            headers=urllib3.HTTPHeaderDict(response.headers.items()),
            status=response.status,
            reason=response.reason,
            preload_content=False,
            decode_content=False,
            original_response=response,
            request_method=request.method,
        )
        return self.build_response(request, raw)

    module.HTTPAdapter.send = send
