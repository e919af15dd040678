"""What the sensors know of tables on other engines. Questions run in the background, so no tick waits for a scan."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from karhutla_dq.backends.catalog import Catalog
from karhutla_dq.backends.deadlines import Deadline
from karhutla_dq.backends.open import open_catalog
from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.project.sources import SourceConfig

Ask = Callable[[Catalog], Any]

_AT_ONCE = 2  # for each source, so that one locked or huge table does not hold up the others
_FAILURE_SECONDS = 60


class SourceQuestion(NamedTuple):
    catalog: str
    kind: str
    subject: Hashable


@dataclass
class _Known:
    asked_at: float | None = None
    answer: Any = None
    """Or the exception that came in its place."""
    failed_at: datetime | None = None
    is_idle: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.is_idle.set()


class Polls:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: defaultdict[SourceQuestion, _Known] = defaultdict(_Known)
        self._waiting: defaultdict[str, deque[tuple[SourceQuestion, SourceConfig, Ask]]] = defaultdict(deque)
        self._threads: defaultdict[str, int] = defaultdict(int)

    def note(self, question: SourceQuestion, asked_at: float, answer: Any) -> None:
        """Keeps an answer, unless the one that is kept was asked for later."""
        with self._lock:
            known = self._known[question]
            if known.asked_at is None or known.asked_at <= asked_at:
                known.asked_at, known.answer = asked_at, answer
                known.failed_at = datetime.now(UTC) if isinstance(answer, Exception) else known.failed_at

    def last_failure(self, question: SourceQuestion) -> datetime | None:
        with self._lock:
            return self._known[question].failed_at if question in self._known else None

    def recent(self, question: SourceQuestion, config: SourceConfig, ask: Ask, wait_until: float) -> Any:
        """The latest answer. One older than the source's `poll` is asked for again, and waited for until that time."""
        with self._lock:
            known, lasts = self._known[question], config.poll.total_seconds()
            lasts = min(lasts, _FAILURE_SECONDS) if isinstance(known.answer, Exception) else lasts
            is_old = known.asked_at is None or time.monotonic() - known.asked_at >= lasts
            if asks := is_old and known.is_idle.is_set():
                if self._threads[question.catalog] < _AT_ONCE:
                    threading.Thread(target=self._answer_all, args=[question.catalog], name="poll", daemon=True).start()
                    self._threads[question.catalog] += 1
                known.is_idle.clear()
                self._waiting[question.catalog].append((question, config, ask))
        if asks:
            known.is_idle.wait(wait_until - time.monotonic())
        if known.asked_at is None:
            raise Refused(Status.UNAVAILABLE, f"{question.catalog} has not answered yet", Code.NOT_YET_KNOWN)
        if isinstance(answer := known.answer, Exception):
            raise answer.with_traceback(None)
        return answer

    def _answer_all(self, catalog: str) -> None:
        while True:
            with self._lock:
                if not self._waiting[catalog]:
                    self._threads[catalog] -= 1
                    return
                question, config, ask = self._waiting[catalog].popleft()
                known = self._known[question]
            asked_at = time.monotonic()
            try:
                with open_catalog(catalog, config) as source, Deadline(source.interrupt):
                    answer = ask(source)
            except Exception as error:
                answer = error
            self.note(question, asked_at, answer)
            known.is_idle.set()
