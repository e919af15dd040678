"""Maps what a command found to its exit status."""

from enum import IntEnum
from typing import NoReturn

import click

from karhutla_dq.errors import KarhutlaError


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    """The data was judged and found wanting."""
    COULD_NOT_RUN = 2


def status_of(*outcomes: bool | BaseException) -> Exit:
    """The worst status among the outcomes. Each is whether something passed, or the error that stopped it."""
    return max(map(_status, outcomes), default=Exit.PASSED)


def conclude(*outcomes: bool | BaseException) -> NoReturn:
    """Ends the running command with the status of these outcomes."""
    click.get_current_context().exit(status_of(*outcomes))


def _status(outcome: bool | BaseException) -> Exit:
    if isinstance(outcome, BaseException):
        return Exit.FAILED if isinstance(outcome, KarhutlaError) and outcome.is_verdict else Exit.COULD_NOT_RUN
    return Exit.PASSED if outcome else Exit.FAILED
