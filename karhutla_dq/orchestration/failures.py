"""What Dagster stores of an error: its public message, since everyone who can open the UI reads it."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from karhutla_dq.errors import KarhutlaError, public_message


class StepFailure(dg.Failure):
    """Fails a step with a description that quotes no row."""


class RecordedFailure(StepFailure):
    """Fails a step whose recorded outcomes already say what went wrong."""


def is_explained(failure: dg.DagsterEvent) -> bool:
    """True if a step failed only because of outcomes or blocking checks, which were each reported by themselves."""
    error = failure.step_failure_data.error
    return bool(error and error.cls_name in (RecordedFailure.__name__, "DagsterAssetCheckFailedError"))


def stored_message(error: Exception, what: str, command: str | None = None) -> str:
    """The error's public message. If its own is withheld, this adds what failed and the command that shows why."""
    if isinstance(error, KarhutlaError) and not error.may_quote_row:
        return error.public
    hint = f" To see it, run: karhutla-dq {command}" if command else ""
    return f"{what} failed with {public_message(error)}{hint}"


@contextmanager
def without_row_values(what: str) -> Iterator[None]:
    """Turns any error in the block into a `StepFailure` with its public message."""
    try:
        yield
    except dg.Failure:
        raise
    except Exception as error:
        raise StepFailure(stored_message(error, what)) from None
