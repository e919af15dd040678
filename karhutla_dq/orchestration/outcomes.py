"""What became of each load, validation and report of a run. Dagster, the alerts and `run` all go by these.

An error here is whole, and may quote a row. Only its public message may be stored.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from karhutla_dq.client.checkpoints import Note, ReportFailed, ReportIssued, StepOutcome, SuiteVerdict
from karhutla_dq.names import TableName
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.tables import TableState
from karhutla_dq.protocol.waivers import Waiver

Days = Mapping[str, Exception | None]
"""Each day whose file a load tried, with its error if it had one."""


@dataclass(frozen=True)
class Started:
    """Work on a table or a report has begun."""

    name: str


@dataclass(frozen=True)
class TableWritten:
    """A table was loaded, or built by a split."""

    table: TableName
    state: TableState
    days: Days = field(default_factory=dict)
    kept: bool = False
    """True if it was up to date, and so was left as it is."""
    waivers: tuple[Waiver, ...] = ()
    """Those of its edit and its missing days."""


@dataclass(frozen=True)
class TableObserved:
    """An external table was looked up. A view has no state."""

    table: TableName
    state: TableState | None


@dataclass(frozen=True)
class TableFailed:
    """A table could not be loaded, split off or looked up."""

    table: TableName
    error: Exception
    command: str | None = None
    """The arguments of the command that tries it again."""
    days: Days = field(default_factory=dict)
    state: TableState | None = None
    """For a table of which only some days failed. The others may be all that a report needs."""


@dataclass(frozen=True)
class Blocked:
    """A table, or the report of this name, was not tried."""

    subject: TableName | str
    reason: str


@dataclass(frozen=True)
class CheckedRule:
    """A rule's result, with the name of its asset check."""

    check_name: str
    description: str
    result: SanitizedResult
    verdict: SuiteVerdict

    @property
    def waiver(self) -> Waiver | None:
        return self.verdict.waivers.get(self.result.name)


@dataclass(frozen=True)
class TableChecked(StepOutcome):
    """A validation of a whole table. A rule that has no asset check is only among its `verdicts`."""

    checks: tuple[CheckedRule, ...] = ()
    kept: bool = False
    """True if these are earlier verdicts that still stand."""


@dataclass(frozen=True)
class FileBroken:
    label: str
    error: Exception


RunOutcome = (
    Started
    | Blocked
    | Note
    | TableWritten
    | TableObserved
    | TableFailed
    | StepOutcome
    | ReportIssued
    | ReportFailed
    | FileBroken
)
