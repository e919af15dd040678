"""Asking the gate, and its answer."""

from enum import StrEnum
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from karhutla_dq.config_files import Table
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.strict import Strict


class Reason(StrEnum):
    NOT_VALIDATED = "not_validated"
    DATA_CHANGED = "data_changed"
    FAILED_CRITICAL = "failed_critical"
    TOO_OLD = "too_old"
    SAME_IDENTITY = "same_identity"
    SUITE_CHANGED = "suite_changed"
    STALE = "stale"
    EDITED = "edited"
    INCOMPLETE = "incomplete"
    MASKED = "masked"
    ROW_FILTER = "row_filter"
    UNKNOWN = "unknown"
    """Only in an overview, for a table whose state could not be found out. The gate itself refuses the call."""


class GateProblem(Reply):
    """One reason why the gate is closed."""

    table: str
    reason: Reason
    message: str
    suite: str | None = Field(default=None, exclude_if=lambda suite: suite is None)
    """The suite whose validation is at fault, if it is one's."""
    next_step: str = ""
    """What to do about it. The message ends with these words."""

    @classmethod
    def of(cls, table: object, reason: Reason, cause: str, next_step: str, suite: str | None = None) -> Self:
        return cls(table=str(table), reason=reason, message=f"{cause}. {next_step}", suite=suite, next_step=next_step)

    @property
    def cause(self) -> str:
        """The message without its next step, and without a final full stop."""
        return self.message.removesuffix(self.next_step).rstrip(". ")


class Obstacle(Reply):
    """Something other than the gate that keeps a report from being issued."""

    cause: str
    next_step: str


class Rehearsal(Reply):
    """What issuing a report would meet besides the gate. Its query is planned and not run, and nothing is signed."""

    obstacles: tuple[Obstacle, ...] = ()
    untried: str | None = None
    """Why its SQL or its asserts were not tried, though the gate is open."""
    missing_parameters: tuple[str, ...] = ()
    """Those that have no default, and were not given."""
    command: str
    """The command that issues it, with a word in capitals for each thing that is still to be filled in."""


class GateAnswer(Reply):
    open: bool
    problems: tuple[GateProblem, ...]
    enabled: bool
    """False when dq_max_age is 0, and nothing was checked."""
    waivers: tuple[Waiver, ...] = ()
    """Those without which there would be more problems."""
    rehearsal: Rehearsal | None = Field(default=None, exclude_if=lambda rehearsal: rehearsal is None)

    def __bool__(self) -> bool:
        return self.open


class AskGate(Strict, Action[GateAnswer]):
    """Asks [the gate](gate.md) about a report, or about some tables."""

    action: ClassVar = "dq_gate"
    needs: ClassVar = "read"

    report: str | None = None
    tables: list[Table] = Field(default=[], max_length=10_000)
    parameters: dict[str, Any] = Field(default={})
    """The report's. With one `period`, the days after it need not be loaded."""
    rehearse: bool = False
    """Also tries the report's roles, SQL and asserts."""

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if (self.report is None) == (not self.tables):
            raise ValueError("give either a report or some tables")
        return self
