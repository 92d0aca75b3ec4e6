"""Hostler's SDK for Python. `app.py` defines any of:

- `app`, a WSGI or ASGI application;
- `middleware(request: Request, next: Next) -> Response`;
- `on_socket(event: socket.Event) -> None`.
"""

from . import context, errors, kv, socket, sql
from ._body import Body
from ._bridge import from_wsgi
from ._headers import Headers
from ._messages import Request, Response
from ._send import Next, fetch, file

__all__ = [
    "Body",
    "Headers",
    "Next",
    "Request",
    "Response",
    "context",
    "errors",
    "fetch",
    "file",
    "from_wsgi",
    "kv",
    "socket",
    "sql",
]
