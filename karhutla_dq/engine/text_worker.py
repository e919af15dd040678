"""A program that tests texts for its parent. Python's regexes hold the interpreter, and only a process can be ended.

It reads a test and some texts from its standard input, and writes the positions of those that it rejects.
"""

import marshal
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from karhutla_dq.rules.text_tests import Accepts, TextTest

_TICK_SECONDS = 0.1
"""Of the processor's time. Honest matching takes a few milliseconds for all the texts of one request."""


class _TooSlow(BaseException):
    """Stops Python's regex engine, so that another takes over."""


def rejected_by(accepts: Accepts, texts: Sequence[str]) -> list[int]:
    return [position for position, text in enumerate(texts) if not accepts(text)]


class _Judge:
    """Starts with Python's engine. If a regex is slow there and DuckDB's can run it, changes to that for good."""

    def __init__(self, test: TextTest) -> None:
        self._test = test
        self._accepts = test.compile()
        self._in_duckdb: Callable[[Sequence[str]], list[int]] | None = None
        self._may_change = test.kind == "regex"

    def rejected(self, texts: Sequence[str]) -> list[int]:
        if self._may_change:
            with suppress(_TooSlow):
                return _ticking(lambda: rejected_by(self._accepts, texts), give_up=True)
            self._may_change, self._in_duckdb = False, _linear_search(*self._test.arguments)
        return _ticking(lambda: self._in_duckdb(texts) if self._in_duckdb else rejected_by(self._accepts, texts))


def _ticking(work: Callable[[], list[int]], *, give_up: bool = False) -> list[int]:
    """Does the work, and at each tick ends this process if its parent is gone. With `give_up`, one tick ends it."""

    def tick(*_: object) -> None:
        if os.getppid() != int(sys.argv[1]):
            os._exit(1)
        if give_up:
            raise _TooSlow

    signal.signal(signal.SIGVTALRM, tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, 0 if give_up else _TICK_SECONDS)
    try:
        return work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _linear_search(match_on: str, *patterns: str) -> Callable[[Sequence[str]], list[int]] | None:
    """The same test on DuckDB's regex engine, which never backtracks. None if that cannot run these patterns."""
    import json

    import duckdb

    from karhutla_dq.sql.nodes import Literal
    from karhutla_dq.sql.regex import for_duckdb

    rewritten = list(map(for_duckdb, patterns))
    if None in rewritten:
        return None
    matches = [f"regexp_matches(text, {Literal(each).text})" for each in rewritten]
    found = (" AND " if match_on == "all" else " OR ").join(matches)
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("SET enable_progress_bar = false")

    def rejected(texts: Sequence[str]) -> list[int]:
        listed = f"unnest(from_json({Literal(json.dumps(texts)).text}, '[\"VARCHAR\"]'))"
        rows = f"{listed} WITH ORDINALITY AS listed(text, place)"
        select = f"SELECT place - 1 FROM {rows} WHERE ({found}) = {match_on == 'none'} ORDER BY 1"
        return [position for (position,) in connection.execute(select).fetchall()]

    try:
        rejected([""])
    except duckdb.InvalidInputException:  # The pattern is too large for it.
        return None
    return rejected


def _serve() -> None:
    judge_for = lru_cache(maxsize=16)(_Judge)
    while size := int.from_bytes(sys.stdin.buffer.read(8)):
        reply: list[int] | str | None
        try:
            test, texts = marshal.loads(sys.stdin.buffer.read(size))
            reply = judge_for(TextTest(*test)).rejected(texts)
        except MemoryError:
            reply = None
        except Exception as error:  # such as a JSON Schema whose $ref leads nowhere
            reply = f"{type(error).__name__}: {error}"[:500]
        marshal.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
