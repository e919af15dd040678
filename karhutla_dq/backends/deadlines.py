"""Time-outs: the settings that give them, and the one thread that cancels whatever runs past its own."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from karhutla_dq.durations import parse_duration
from karhutla_dq.environment import RULE_TIMEOUT, Variable
from karhutla_dq.errors import ConfigError

_TICK_SECONDS = 0.1


def timeout_seconds(variable: Variable) -> float:
    with suppress(ValueError):
        if seconds := parse_duration(variable.value).total_seconds():
            return seconds
    raise ConfigError(f"{variable.name} is {variable.value!r}: write a duration above 0, as in 90s, 30m or 12h")


class Deadline:
    """While its block runs past KARHUTLA_RULE_TIMEOUT, another thread calls `cancel` again and again.

    Once is not enough, since a database forgets a cancellation that comes between two statements.
    """

    def __init__(self, cancel: Callable[[], object]) -> None:
        self.seconds = timeout_seconds(RULE_TIMEOUT)
        self._due = time.monotonic() + self.seconds
        self._cancel: Callable[[], object] | None = cancel
        self._lock = threading.Lock()

    @property
    def has_passed(self) -> bool:
        return time.monotonic() > self._due

    def __enter__(self) -> Self:
        _watch.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watch.running.discard(self)
        with self._lock:  # so that a late cancellation cannot hit the connection's next query
            self._cancel = None

    def enforce(self) -> None:
        with self._lock, suppress(Exception):  # The connection may have been closed.
            if self._cancel and self.has_passed:
                self._cancel()


class _Watch:
    """Its thread lives only while there is a deadline to watch."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.running: set[Deadline] = set()
        self._lock = threading.Lock()
        self._is_watching = False

    def add(self, deadline: Deadline) -> None:
        with self._lock:
            if not self._is_watching:
                threading.Thread(target=self._watch, name="deadlines", daemon=True).start()
                self._is_watching = True
            self.running.add(deadline)

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if not (running := self.running.copy()):
                    self._is_watching = False
                    return
            for deadline in running:
                deadline.enforce()


_watch = _Watch()
os.register_at_fork(after_in_child=_watch.reset)
