"""Cures two leaks in the component that componentize-py 0.25.1 has made, in place.

Both are in its runtime, which comes compiled. Each cure has the length of the code that it replaces, so every
size and offset in the component stays as it is.
"""

import re
import sys
from pathlib import Path

NOP = b"\x01"


def code(text: str) -> bytes:
    """A pattern for instructions in hex, where `call` has any function's index."""
    return rb"\x10[\x80-\xff]{0,4}[\x00-\x7f]".join(
        re.escape(bytes.fromhex(part)) for part in text.split("call")
    )


# `wit_dylib_pop_list` copies every `bytes` that goes to the host, and never frees the copy. Mended, it lends
# the object's own buffer, so the object must live until the host has read it: an argument does, and
# hostler/_server/calls.py keeps a result. Local 0 is the length, 1 the object, 3 the frame, 4 the address.
ALLOCATE = code("2000 4101 call 2104")
FIND_BUFFER = code("2003 4108 6a 2001 call 2000 2003 28020c 2205 47 0d09")
COPY = code("0240 2000 45 0d00 2004 2003 280208 2000 fc0a0000 0b")
LEND = bytes.fromhex("2003 280208 2104")

# `wit_dylib_push_string` makes a Rust string whose capacity is its length, so an empty one is never freed.
# Mended, the capacity is 1: it is only read to free the string, and `free` needs no size.
STORE_LENGTH_AND_ADDRESS = code("2003 2002 360208 2003 2001 360204 2003")
LENGTH = code("2002")
STORE_CAPACITY = code("360200 2003 call 36020c 2003 call 2101")
ONE = bytes.fromhex("4101")

# In each, the group is kept and the rest gives way to the cure.
CURES = [
    (b"%s(%s)%s" % (ALLOCATE, FIND_BUFFER, COPY), LEND),
    (b"(%s)%s(?=%s)" % (STORE_LENGTH_AND_ADDRESS, LENGTH, STORE_CAPACITY), ONE),
]


def main(path: Path) -> None:
    component = bytearray(path.read_bytes())
    for pattern, cure in CURES:
        found = [(match.span(), match[1]) for match in re.finditer(pattern, component)]
        if len(found) == 1:
            [((start, end), kept)] = found
            component[start:end] = (kept + cure).ljust(end - start, NOP)
        else:
            print("warning: a leak in this componentize-py cannot be cured", file=sys.stderr)
            print('  = set `reuse = "fresh"` for the component, or its instances will grow', file=sys.stderr)
    path.write_bytes(component)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
