"""Responses that come from elsewhere: the rest of the chain, another service, or a file."""

from urllib.parse import urlsplit

from wit_world.imports import next as chain
from wit_world.imports import outbound, streaming

from . import _headers, _host, errors
from ._body import Payload
from ._headers import Fields, Headers
from ._messages import Request, Response, lift_response, lower_request


class Next:
    """The rest of the chain, to run any number of times. `timeout` is in seconds, for the head."""

    def __call__(self, request: Request, *, timeout: float | None = None) -> Response:
        """A failure further along comes back as the host's response for it, such as a 500 or a 504."""
        try:
            return self.attempt(request, timeout=timeout)
        except errors.Error as error:
            return lift_response(_host.call(chain.answer, _host.wire_error(error)))

    def attempt(self, request: Request, *, timeout: float | None = None) -> Response:
        """A failure further along is raised."""
        return lift_response(_host.call(chain.run, lower_request(request), _host.millis(timeout)))


def fetch(
    url: str, *, method: str = "GET", headers: Fields = (), body: Payload = b"", timeout: float | None = None
) -> Response:
    """Calls what the component's `outbound` lists. Any status is a response, and no redirect is followed."""
    scheme, authority, path, query, _ = urlsplit(url)
    if scheme not in ("http", "https"):
        raise ValueError(f"{url!r} is not an http or https URL")
    target = (path or "/") + (f"?{query}" if query else "")
    request = Request(method.upper(), scheme, authority, target, Headers(headers), body)
    return lift_response(_host.call(outbound.send, lower_request(request), _host.millis(timeout)))


def file(path: str, headers: Fields = ()) -> Response:
    """One of the manifest's `files`, or a 404. Pass the request's `headers` for ranges and conditions."""
    block = _headers.pack(_headers.encode(Headers(headers).fields))
    return lift_response(_host.call(streaming.file, _host.text(path), block))
