from hostler import Next, Request, Response


def middleware(request: Request, next: Next) -> Response:
    response = next(request)
    response.headers["x-hello"] = "from the middleware"
    return response
