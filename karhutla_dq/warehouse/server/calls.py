"""The calls in progress: who made each, and stopping one whose client has left or whose time is up."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from time import monotonic

from karhutla_dq.backends.deadlines import timeout_seconds
from karhutla_dq.environment import CALL_TIMEOUT, RULE_TIMEOUT
from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.protocol import limits
from karhutla_dq.warehouse.core.access.caller import Caller

# How long a stopped call has to tell its client why, before its stream is cut.
_LAST_WORD_SECONDS = 1.0
_SUPERSEDED_SECONDS = 2.0


class Call:
    def __init__(self, method: str, peer: str, connected: Callable[[], bool], hang_up: Callable[[], object]) -> None:
        self.method = method
        self.peer = peer
        self.uploads_to: TableName | None = None
        self.patience: float = limits.UPLOAD_SILENCE_SECONDS
        self.action: str | None = None
        self.caller: Caller | None = None
        self.reached: Collection[TableName] = ()
        self.stopped: Refused | None = None
        self._connected = connected
        self._hang_up = hang_up
        self._stopped_at = math.inf
        self._deadline, self._overdue = math.inf, ""
        self._silent_since = math.inf
        self._interrupt: Callable[[], None] | None = None
        self._lock = threading.Lock()

    @property
    def identity(self) -> str:
        """Empty until the call's token has been checked."""
        return self.caller.identity if self.caller else ""

    def limit(self, seconds: float, reason: str) -> None:
        self._deadline, self._overdue = monotonic() + seconds, reason

    def stop(self, status: Status, reason: str) -> None:
        if self.stopped is None:
            self.stopped, self._stopped_at = Refused(status, reason), monotonic()

    def check(self) -> None:
        """Raises if the call should go no further."""
        self._notice()
        if self.stopped is not None:
            raise Refused(self.stopped.status, self.stopped.reason)

    @contextmanager
    def interruptible(self, interrupt: Callable[[], None]) -> Iterator[None]:
        self.check()
        self._interrupt = interrupt
        try:
            yield
        finally:
            # Under the lock, so that a late interrupt cannot hit the connection's next user.
            with self._lock:
                self._interrupt = None

    @contextmanager
    def waiting_for_client(self) -> Iterator[None]:
        self._silent_since = monotonic()
        try:
            yield
        finally:
            self._silent_since = math.inf

    def enforce(self) -> None:
        """Called again and again, because DuckDB forgets an interrupt that comes between two statements."""
        self._notice()
        if self.stopped is not None:
            with self._lock:
                if self._interrupt is not None:
                    self._interrupt()
            if monotonic() > self._stopped_at + _LAST_WORD_SECONDS:
                self._hang_up()

    def _notice(self) -> None:
        if not self._connected():
            self.stop(Status.CANCELLED, "The client went away")
        elif monotonic() > self._deadline:
            self.stop(Status.DEADLINE_EXCEEDED, self._overdue)
        elif monotonic() > self._silent_since + self.patience:
            self.stop(Status.DEADLINE_EXCEEDED, f"The client sent nothing for {self.patience:g} s")


class Calls:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[Call, float] = {}
        self._last_ended = monotonic()
        self._ended: Counter[tuple[str, str]] = Counter()
        self._seconds: dict[str, float] = {}
        self._timeout = timeout_seconds(CALL_TIMEOUT)
        timeout_seconds(RULE_TIMEOUT)  # so that a mistake in it stops the start, and not the first split

    def begin(self, call: Call) -> None:
        """A resource group's own timeout later replaces the one that is set here."""
        call.limit(self._timeout, f"The call ran past {self._timeout:g} s, which {CALL_TIMEOUT.name} allows")
        with self._lock:
            self._running[call] = monotonic()
            if len(self._running) > limits.CALLS_AT_ONCE:
                reason = f"The warehouse is at its limit of {limits.CALLS_AT_ONCE} calls at once. Try again shortly"
                raise Refused(Status.RESOURCE_EXHAUSTED, reason)

    def end(self, call: Call, status: str) -> None:
        name = call.action or call.method
        with self._lock:
            self._last_ended = monotonic()
            self._ended[name, status] += 1
            self._seconds[name] = self._seconds.get(name, 0) + self._last_ended - self._running.pop(call)

    def supersede(self, call: Call, table: TableName) -> None:
        """When its source fails, ADBC leaves the upload open and silent, and it keeps its place in a resource group."""
        for earlier in self.running():
            if (earlier.peer, earlier.caller, earlier.uploads_to) == (call.peer, call.caller, table):
                earlier.patience = _SUPERSEDED_SECONDS
        call.uploads_to = table

    def running(self) -> list[Call]:
        with self._lock:
            return list(self._running)

    def idle_seconds(self) -> float:
        with self._lock:
            return 0 if self._running else monotonic() - self._last_ended

    def totals(self) -> tuple[dict[tuple[str, str], int], dict[str, float]]:
        """Ended calls by name and status, and the seconds spent by name."""
        with self._lock:
            return dict(self._ended), dict(self._seconds)
