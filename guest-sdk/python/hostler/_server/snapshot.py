"""Every instance starts from one copy of the memory that the build leaves."""

import gc
import random
import sys
from typing import Any

from .. import _host

_seed = random.Random.seed
# The generators that took their seed from the system during the build.
_unseeded: set[Any] = {random.random.__self__}  # type: ignore[attr-defined]


def _note_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    (_unseeded.add if a is None else _unseeded.discard)(self)
    _seed(self, a, version)


random.Random.seed = _note_seed  # type: ignore[method-assign]


def prepare() -> None:
    random.Random.seed = _seed  # type: ignore[method-assign]
    sys.dont_write_bytecode = True
    # Instances share these pages until they write to them, as the collector would on its first visit.
    gc.collect()
    gc.freeze()


def resume() -> None:
    _host.is_running = True
    for generator in _unseeded:
        generator.seed()
