"""How WSGI and ASGI spell the facts of a connection."""

from typing import Any

# In the order of the contract's `protocol`.
_VERSIONS = ("1.1", "2", "3")
_PORTS = {"http": "80", "https": "443", "": "0"}


def version(connection: Any) -> str:
    index: int = connection.protocol._value_
    return _VERSIONS[index]


def split(address: str, scheme: str = "") -> tuple[str, str]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal():
        host, port = address, _PORTS[scheme]
    return host.strip("[]"), port
