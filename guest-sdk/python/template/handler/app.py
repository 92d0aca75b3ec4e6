"""`app` is any WSGI or ASGI application, such as Flask's or Starlette's."""

from wsgiref.types import StartResponse, WSGIEnvironment


def app(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    start_response("200 OK", [("content-type", "text/plain")])
    return [b"Hello from Hostler!\n"]
