"""What goes to stderr while a validation runs: the readers' notes and, on a terminal, its progress."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

import click

from karhutla_dq.cli.output.words import printable

_QUIET_SECONDS = 1.0
_BAR = 20
_ERASE = "\r\x1b[K"


@contextmanager
def progress_line() -> Iterator[Callable[[int, int], None] | None]:
    """Drawn by a thread, since one long query reports nothing until it ends. A quick run shows none."""
    if not sys.stderr.isatty():
        yield None
        return
    started, finished, stage = monotonic(), threading.Event(), "Reading"

    def advance(done: int, total: int) -> None:
        nonlocal stage
        stage = f"Checking [{'#' * (_BAR * done // max(total, 1)):<{_BAR}}] {done} of {total} queries"

    def draw() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        while not finished.is_set():
            click.echo(f"{_ERASE}{stage}, {monotonic() - started:.0f} s", err=True, nl=False)
            finished.wait(0.2)
        click.echo(_ERASE, err=True, nl=False)

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield advance
    finally:
        finished.set()
        drawer.join()


@contextmanager
def reader_notes() -> Iterator[list[str]]:
    """Prints what the readers leave out as they do so, and keeps it for the results."""
    notes: list[str] = []

    class Keep(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (note := record.getMessage()) not in notes:
                notes.append(note)
                click.echo(f"{_ERASE if sys.stderr.isatty() else ''}Note: {printable(note)}", err=True)

    logger, handler = logging.getLogger("karhutla_dq.sources"), Keep()
    logger.addHandler(handler)
    try:
        yield notes
    finally:
        logger.removeHandler(handler)
