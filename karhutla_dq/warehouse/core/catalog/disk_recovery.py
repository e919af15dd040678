"""After a disk error, runs a repair at the first moment at which no transaction is open."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from karhutla_dq.errors import Code, Refused

_HOLD_SECONDS = 3
"""How long after an error new transactions wait for the open ones to end. A busy server has no idle moment."""


class DiskRecovery:
    def __init__(self, repair: Callable[[], None]) -> None:
        self._repair = repair
        self._changed = threading.Condition()
        self._open = 0
        self._failed_at: float | None = None

    def note_fault(self) -> None:
        """Call it inside `transaction`."""
        self._failed_at = monotonic()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Surrounds every use of the catalogs."""
        with self._changed:
            if self._failed_at is not None:
                self._changed.wait_for(lambda: self._failed_at is None, self._failed_at + _HOLD_SECONDS - monotonic())
            self._open += 1
        try:
            yield
        except Refused as refusal:
            if refusal.code is Code.DISK_FAULT:
                self.note_fault()
            raise
        finally:
            with self._changed:
                self._open -= 1
                if self._failed_at is not None and not self._open:
                    self._failed_at = None
                    self._changed.notify_all()
                    self._repair()
