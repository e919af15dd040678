"""Resource groups: so many calls run at once, so many wait in order, and the rest are refused."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic

from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.policy import ResourceGroup
from karhutla_dq.warehouse.server.calls import Call

_LOOK_UP_SECONDS = 0.1  # how often a waiting call looks whether its client is still there


@dataclass
class _Line:
    running: int = 0
    waiting: deque[Call] = field(default_factory=deque)


class Admission:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)

    @contextmanager
    def admit(self, call: Call, name: str, group: ResourceGroup) -> Iterator[bool]:
        """Gives whether the call had to wait. The limits come with each call, so an edited policy applies at once."""
        with self._changed:
            line = self._lines[name]
            must_wait = bool(line.waiting) or line.running >= group.max_concurrent
            if must_wait:
                self._wait(call, name, group, line)
            line.running += 1
        try:
            if group.timeout:
                seconds = group.timeout.total_seconds()
                call.limit(seconds, f"The call ran past {seconds:g} s, the timeout of resource group {name!r}")
            yield must_wait
        finally:
            with self._changed:
                line.running -= 1
                self._changed.notify_all()

    def load(self) -> dict[str, tuple[int, int]]:
        """Each group's running and waiting calls."""
        with self._changed:
            return {name: (line.running, len(line.waiting)) for name, line in self._lines.items()}

    def _wait(self, call: Call, name: str, group: ResourceGroup, line: _Line) -> None:
        advice = "Try again later, or raise the group's limits in config/policy.yaml"
        if len(line.waiting) >= group.queue_size:
            state = f"{line.running} running, {len(line.waiting)} waiting"
            raise Refused(Status.RESOURCE_EXHAUSTED, f"Resource group {name!r} is full ({state}). {advice}")
        patience = group.queue_timeout.total_seconds()
        give_up = monotonic() + patience
        line.waiting.append(call)
        try:
            while line.waiting[0] is not call or line.running >= group.max_concurrent:
                call.check()
                if monotonic() >= give_up:
                    reason = f"Resource group {name!r} had no free place within {patience:g} s. {advice}"
                    raise Refused(Status.RESOURCE_EXHAUSTED, reason)
                self._changed.wait(min(_LOOK_UP_SECONDS, give_up - monotonic()))
        finally:
            line.waiting.remove(call)
            self._changed.notify_all()
