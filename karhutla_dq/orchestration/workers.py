"""Does short tasks on a few threads, so that the warehouse and Dagster's history work while a file is being read."""

import heapq
import queue
import threading
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Iterator, Mapping
from contextvars import copy_context
from graphlib import TopologicalSorter
from typing import Generic, TypeVar

Task = TypeVar("Task", bound=Hashable)
Outcome = TypeVar("Outcome")

_LAST_SECONDS = 2


class Workers(Generic[Task, Outcome]):
    """A task that is not short is done by the thread that takes the outcomes. So no two of those share the memory."""

    def __init__(
        self,
        after: Mapping[Task, Collection[Task]],
        work: Callable[[Task], Iterable[Outcome]],
        is_short: Callable[[Task], bool],
    ) -> None:
        """`after` holds what must end before each task begins. Of those that may begin, the first in it does."""
        self._work, self._is_short = work, is_short
        self._tasks = list(after)
        places = {task: place for place, task in enumerate(self._tasks)}
        self._sorter = TopologicalSorter({places[task]: map(places.__getitem__, after[task]) for task in after})
        self._sorter.prepare()
        self._ready = sorted(self._sorter.get_ready())
        self._changed = threading.Condition()
        self._stopped = False
        self._outbox: queue.SimpleQueue[Iterable[Outcome] | BaseException | None] = queue.SimpleQueue()

    def outcomes(self, threads: int, cancel: Callable[[], None]) -> Generator[Outcome, None, None]:
        """Gives each after those of the tasks before it. If that is cut short, `cancel` must end the running tasks."""
        workers = [threading.Thread(target=copy_context().run, args=[self._serve], daemon=True) for _ in range(threads)]
        try:
            for worker in workers:
                worker.start()
            for _ in workers:
                while (given := self._outbox.get()) is not None:
                    if isinstance(given, BaseException):
                        raise given
                    yield from given
        except BaseException:
            with self._changed:
                self._stopped = True
                self._changed.notify_all()
            cancel()
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(_LAST_SECONDS)
            raise

    def _serve(self) -> None:
        try:
            while (place := self._next()) is not None:
                if self._is_short(self._tasks[place]):
                    for outcome in self._doing(place):
                        self._outbox.put([outcome])
                else:
                    self._outbox.put(self._doing(place))
            self._outbox.put(None)
        except BaseException as error:
            self._outbox.put(error)

    def _next(self) -> int | None:
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._stopped or not self._sorter.is_active())
            return heapq.heappop(self._ready) if self._ready and not self._stopped else None

    def _doing(self, place: int) -> Iterator[Outcome]:
        yield from self._work(self._tasks[place])
        with self._changed:
            self._sorter.done(place)
            for ready in self._sorter.get_ready():
                heapq.heappush(self._ready, ready)
            self._changed.notify_all()
