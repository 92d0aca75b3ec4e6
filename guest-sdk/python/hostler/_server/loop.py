"""An asyncio event loop with timers only. Calls to the host wait by themselves, and there are no threads."""

import asyncio
from collections.abc import Callable
from typing import Any, ClassVar

from .. import _reply, errors

# With nothing to wait for, the loop still wakes, and the host's time limit ends the call.
_LONGEST_WAIT = 60.0


class Loop(asyncio.BaseEventLoop):
    # It lasts as long as the instance, and runs only during a call.
    shared: ClassVar["Loop"]

    def __init__(self) -> None:
        super().__init__()
        self._selector = self
        self.on_disconnect: Callable[[], None] | None = None

    def complete(self, awaitable: Any) -> None:
        """Most requests never wait, and an eager task finishes those without a turn of the loop."""
        asyncio._set_running_loop(self)
        try:
            task = asyncio.Task(awaitable, loop=self, eager_start=True)
        finally:
            asyncio._set_running_loop(None)
        if task.done():
            task.result()
        else:
            self.run_until_complete(task)

    def run_in_executor[*Ts, T](
        self, executor: Any, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self.create_future()
        try:
            future.set_result(run_inline(func, *args))
        except Exception as error:
            future.set_exception(error)
        return future

    def select(self, timeout: float | None) -> None:
        if timeout == 0:
            return
        try:
            _reply.current.wait(min(timeout or _LONGEST_WAIT, _LONGEST_WAIT))
        except errors.Closed:
            if self.on_disconnect is None:
                raise
            self.on_disconnect()

    def _process_events(self, _: None) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


Loop.shared = Loop()


def run_inline[*Ts, T](function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Runs what is meant for a thread. The client does not wait for work that follows the response."""
    if _reply.current.is_complete:
        _reply.current.flush()
    return function(*args)
