"""What every client has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from harness.server import Server

Protocol = Literal["http/1.1", "h2", "h3"]


@dataclass(frozen=True)
class Request:
    host: str
    target: str = "/"
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | None = field(default=None, repr=False)


@dataclass
class Answer:
    #: The protocol that the client says it used.
    protocol: str
    #: None if no head arrived.
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = field(default=b"", repr=False)
    #: The client's own account of a response that did not end cleanly.
    error: str | None = None


def fold(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Spells headers as `fetch` does: lower-case names, repeats joined by commas, and no pseudo-headers."""
    headers: dict[str, str] = {}
    for name, value in fields:
        if not (name := name.lower()).startswith(":"):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


@dataclass
class Client(ABC):
    server: Server
    protocol: Protocol
    tls: bool = True

    def fetch(self, request: Request) -> Answer:
        """Fails if the client fell back to another protocol, which most do without a word."""
        answer = self.exchange(request)
        assert answer.status is None or answer.protocol == self.protocol, f"not {self.protocol}: {answer}"
        return answer

    @abstractmethod
    def exchange(self, request: Request) -> Answer: ...

    def close(self) -> None:  # noqa: B027 - only some clients outlive a request
        """Frees whatever the client keeps between requests."""

    def authority(self, host: str) -> str:
        return f"{host}:{self.server.https_port if self.tls else self.server.http_port}"

    def url(self, host: str, target: str) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority(host)}{target}"
