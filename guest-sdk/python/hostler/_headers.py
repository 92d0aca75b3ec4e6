"""Header fields, and the contract's block of them."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from struct import Struct

_LENGTHS = Struct("<II")

type Fields = Mapping[str, str] | Iterable[tuple[str, str]]


def unpack(block: bytes) -> list[tuple[bytes, bytes]]:
    fields = []
    end, size = 0, len(block)
    while end < size:
        name_length, value_length = _LENGTHS.unpack_from(block, end)
        start = end + 8
        middle = start + name_length
        end = middle + value_length
        fields.append((block[start:middle], block[middle:end]))
    return fields


def pack(fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join([_LENGTHS.pack(len(name), len(value)) + name + value for name, value in fields])


def encode(fields: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1").lower(), value.encode("latin-1")) for name, value in fields]


def decode(block: bytes) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in unpack(block)]


class Headers(MutableMapping[str, str]):
    """Names are in any case. Indexing joins a repeated field with commas; `get_all` does not."""

    def __init__(self, fields: Fields = ()) -> None:
        if isinstance(fields, Headers):
            fields = fields.fields
        pairs = fields.items() if isinstance(fields, Mapping) else fields
        self.fields: list[tuple[str, str]] = [(name.lower(), value) for name, value in pairs]

    def append(self, name: str, value: str) -> None:
        self.fields.append((name.lower(), value))

    def get_all(self, name: str) -> list[str]:
        name = name.lower()
        return [value for key, value in self.fields if key == name]

    def __getitem__(self, name: str) -> str:
        if values := self.get_all(name):
            return ", ".join(values)
        raise KeyError(name)

    def __setitem__(self, name: str, value: str) -> None:
        self._remove(name.lower())
        self.append(name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._remove(name.lower())

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.fields))

    def __len__(self) -> int:
        return len(dict(self.fields))

    def __repr__(self) -> str:
        return f"Headers({self.fields!r})"

    def _remove(self, name: str) -> None:
        self.fields = [field for field in self.fields if field[0] != name]
