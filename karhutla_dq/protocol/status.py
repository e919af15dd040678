"""Questions that change nothing and decide nothing: who is asking, what is due, and where things stand."""

from datetime import datetime
from typing import ClassVar, Literal, NamedTuple

from karhutla_dq.config_files import Table
from karhutla_dq.errors import Status
from karhutla_dq.project.policy import RUNNER
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.protocol.gate import GateProblem, Reason, Rehearsal
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.rule import Severity
from karhutla_dq.strict import Strict


class CallerIdentity(Reply):
    identity: str
    roles: list[str]


class WhoAmI(Strict, Action[CallerIdentity]):
    """Tells whom the token stands for."""

    action: ClassVar = "dq_whoami"


class ReadableTables(Reply):
    tables: list[Table]


class ListReadable(Strict, Action[ReadableTables]):
    """Tells which of these tables the caller may read. They need not exist."""

    action: ClassVar = "dq_readable"

    tables: list[Table]


class DueTable(Reply):
    table: Table
    reason: Reason
    key: str
    """The same for as long as the cause is, so that a sensor asks for each run once."""


class DueTables(Reply):
    tables: list[DueTable]


class ListDueTables(Strict, Action[DueTables]):
    """Lists each `table` that needs validating, with the `reason`."""

    action: ClassVar = "dq_tables_due"
    role: ClassVar = RUNNER


class ListDueSplits(Strict, Action[DueTables]):
    """Lists each `table` whose [split is stale](quarantine.md#keeping-the-split-current), parents first."""

    action: ClassVar = "dq_splits_due"
    needs: ClassVar = "read"


class DueReport(Reply):
    name: str
    key: str


class DueReports(Reply):
    reports: list[DueReport]


class ListDueReports(Strict, Action[DueReports]):
    """Lists each `auto` report that could be issued on new snapshots, or that the caller is refused."""

    action: ClassVar = "dq_reports_due"


RuleState = Literal["passed", "unjudged", "warning", "waived", "set_aside", "failed", "error", "outdated", "not_run"]
TableReadiness = Literal["verified", "warned", "waived", "built", "split", "failed", "unverified"]
"""The gate is open for a table in the first three. One that is `split` fails only by rows that are set aside.

One that is `built` holds what its `sql` gives, and needs no suite, since no report reads it directly.
"""
ReportReadiness = Literal["ready", "waived", "needs_parameters", "untried", "unchecked", "blocked", "no_access"]
"""The gate is open for a report in the first four, and off for one that is `unchecked`."""


class FailingRule(SanitizedResult):
    suite: str
    since: datetime
    """When it began to fail."""
    set_aside: bool
    """True if its failing rows go into quarantine, so that it blocks nothing."""
    waiver: Waiver | None = None
    demand: str | None = None
    """What it asks, limits included. None if its result counts rows, or the rule has changed since."""


class TableStanding(Reply):
    table: Table
    state: TableReadiness
    valid: Table | None
    """For a table with a quarantine, the table of its valid rows."""
    problems: list[GateProblem]
    validated_at: datetime | None
    failing: list[FailingRule]
    waivers: tuple[Waiver, ...] = ()
    """Those that cover its own faults."""
    withheld: bool = False
    """True if the caller has a row filter on it, and so is given no count or observed value."""


class GateRefusal(Reply):
    status: Status
    reason: str


class ReportStanding(Reply):
    name: str
    state: ReportReadiness
    description: str | None
    roles: tuple[str, ...]
    tables: tuple[Table, ...] = ()
    problems: tuple[GateProblem, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    refusal: GateRefusal | None = None
    """Why the gate could not be asked. Otherwise there is a rehearsal."""
    rehearsal: Rehearsal | None = None


class Overview(Reply):
    reports: list[ReportStanding]
    tables: list[TableStanding]
    broken: list[str]
    """What is wrong with the project's files."""
    enabled: bool


class GetOverview(Strict, Action[Overview]):
    """Gives each report's state, and that of each table that the caller may read. It names no other table."""

    action: ClassVar = "dq_overview"

    report: str | None = None
    """Only this report, and its tables."""


class TrendPoint(NamedTuple):
    success: bool
    value: float | None
    """The share of failing rows, or else the observed value."""


class RuleHistory(Reply):
    name: str
    severity: Severity
    description: str
    state: RuleState
    outdated_by: Reason | None
    """Why its latest result no longer counts."""
    latest: SanitizedResult | None
    trend: list[TrendPoint | None]
    """One for each of the suite's `validations`. None where that one did not have the rule."""


class PastValidation(Reply):
    validation_id: str
    validated_at: datetime
    run_by: str


class SuiteHistory(Reply):
    name: str
    file: str
    rules: list[RuleHistory]
    validations: list[PastValidation]


class TableHistory(TableStanding):
    suites: list[SuiteHistory]


class GetHistory(Strict, Action[TableHistory]):
    """Gives a table's rules, and each suite's last 40 whole-table validations."""

    action: ClassVar = "dq_history"
    needs: ClassVar = "read"

    table: Table


class QuarantineStanding(Reply):
    max_rate: float
    valid: Table
    state: RuleState
    """Of the rule `quarantine_rate`, as the gate takes it."""
    summary: str
    """That rule's latest result. It is empty if there is none that counts, or none that the caller may see."""


class MonitoredTable(Reply):
    table: Table
    source: str
    """Its name in the monitoring views."""
    withheld: bool
    """True if a row filter, a mask or a missing grant keeps its figures out of the caller's views."""
    quarantine: QuarantineStanding | None


class Monitored(Reply):
    tables: list[MonitoredTable]
    counted_twice: list[Table]
    """The tables of splits, whose rows are their sources' too."""


class GetMonitored(Strict, Action[Monitored]):
    """Gives the tables behind the monitoring views, each with the gate's verdict on its quarantine's rate."""

    action: ClassVar = "dq_monitored"

    table: Table | None = None
    """Only this table, or its source if a split made it."""
