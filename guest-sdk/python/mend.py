"""Cures a leak in the component that componentize-py 0.25.1 has made, in place.

Its runtime copies every `bytes` that goes to the host, and never frees the copy, so an instance would grow by
all that it sends. Mended, it lends the object's own buffer. The object must then live until the host has read
it: an argument does, and hostler/_server/calls.py keeps a result.
"""

import re
import sys
from pathlib import Path


def code(text: str) -> bytes:
    """A pattern for instructions in hex, where `call` has any function's index."""
    return rb"\x10[\x80-\xff]{0,4}[\x00-\x7f]".join(
        re.escape(bytes.fromhex(part)) for part in text.split("call")
    )


# In `wit_dylib_pop_list`, local 0 is the length, 1 the object, 3 the frame, and 4 the address for the host.
ALLOCATE = code("2000 4101 call 2104")
FIND_BUFFER = code("2003 4108 6a 2001 call")
CHECK_LENGTH = code("2000 2003 28020c 2205 47 0d09")
COPY = code("0240 2000 45 0d00 2004 2003 280208 2000 fc0a0000 0b")
LEAK = re.compile(ALLOCATE + b"(" + FIND_BUFFER + CHECK_LENGTH + b")" + COPY)

# local.get 3; i32.load offset=8; local.set 4
LEND = bytes.fromhex("2003 280208 2104")
NOP = b"\x01"


def main(path: Path) -> None:
    # The padding keeps every size and offset in the component as it is.
    mended, count = LEAK.subn(lambda found: (found[1] + LEND).ljust(len(found[0]), NOP), path.read_bytes())
    if count == 1:
        path.write_bytes(mended)
    else:
        print("warning: this componentize-py's leak cannot be cured", file=sys.stderr)
        print('  = set `reuse = "fresh"` for the component, or its instances will grow', file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
