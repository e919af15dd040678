"""Runs a text test on pieces of a column: here if it is sure to be quick, and otherwise in a worker process."""

import atexit
import marshal
import os
import selectors
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from karhutla_dq.engine import text_worker
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.text_tests import TextTest

Rejected = Callable[[Sequence[str]], list[int]]
"""Gives the positions of the texts that the test rejects."""

_LOOK_UP_SECONDS = 0.05
_MOST_IDLE = 4

_idle: list["_Worker"] = []


@contextmanager
def judging(test: TextTest, check: Callable[[], None]) -> Iterator[Rejected]:
    """`check` is called while a worker is waited for. If it raises, the worker is ended."""
    if test.is_linear:
        yield partial(text_worker.rejected_by, test.compile())
        return
    worker = _idle_worker() or _Worker()
    try:
        yield partial(worker.rejected, test, check)
    except BaseException:
        worker.close()
        raise
    if len(_idle) < _MOST_IDLE:
        _idle.append(worker)
    else:
        worker.close()


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-m", text_worker.__name__, str(os.getpid())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.realpath, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # What it prints may quote a row.
            start_new_session=True,
        )

    def rejected(self, test: TextTest, check: Callable[[], None], texts: Sequence[str]) -> list[int]:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        request = marshal.dumps((tuple(test), list(texts)))
        try:
            requests.writelines([len(request).to_bytes(8), request])
            requests.flush()
            with selectors.PollSelector() as waiting:
                waiting.register(replies, selectors.EVENT_READ)
                while not waiting.select(_LOOK_UP_SECONDS):
                    check()
            reply: list[int] | str | None = marshal.load(replies)
        except (BrokenPipeError, EOFError):
            reply = f"the process that tested its values ended with status {self.process.wait()}"
        if reply is None:
            raise MemoryError
        if isinstance(reply, str):
            raise RuleError(ErrorCode.ENGINE_FAILED, reply)
        return reply

    def close(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()


def _idle_worker() -> _Worker | None:
    with suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.close()
        return worker
    return None


@atexit.register
def _close_idle() -> None:
    while worker := _idle_worker():
        worker.close()


os.register_at_fork(after_in_child=_idle.clear)
