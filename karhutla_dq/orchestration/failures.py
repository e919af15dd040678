"""What Dagster may store about an error. Everyone who can open its UI reads that, so no row's value may be in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import dagster as dg

from karhutla_dq.errors import ConfigError, Refused, SuiteError
from karhutla_dq.names import TableName

PROBLEMS = "problems"


class StepFailure(dg.Failure):
    """Dagster stores `description`. `error` is the whole story, for whoever started the run in this process."""

    def __init__(self, description: str, error: Exception | None = None) -> None:
        super().__init__(description)
        self.error = error

    @classmethod
    def of(cls, problems: Sequence[tuple[str, TableName | None, str]]) -> Self:
        """For a step that does many things: what could not run, on which table, and why. Alerts tell them apart."""
        failure = cls("\n".join(dict.fromkeys(problem for _, _, problem in problems)))
        listed = [[subject, table and str(table), problem] for subject, table, problem in problems]
        failure.metadata = {PROBLEMS: dg.MetadataValue.json(listed)}
        return failure


def _quotes_no_row(error: Exception) -> bool:
    if isinstance(error, Refused):
        return not error.may_quote_row
    return isinstance(error, ConfigError | SuiteError)


@contextmanager
def without_row_values(what: str, command: str | None = None) -> Iterator[None]:
    """Lets through the messages that are known to be clean. A reader's or a cast's error quotes the value at fault."""
    try:
        yield
    except (dg.Failure, dg.RetryRequested):
        raise
    except Exception as error:
        raise StepFailure(storable(error, what, command), error) from None


def storable(error: Exception, what: str, command: str | None = None) -> str:
    if _quotes_no_row(error):
        return str(error)
    kind = error.status if isinstance(error, Refused) else type(error).__name__
    hint = f" To see it, run: karhutla-dq {command}" if command else ""
    return f"{what} failed with {kind}. The message may quote a row, so it is kept out of Dagster.{hint}"
