"""Gathers what the gate decides on, once each, in the caller's transaction."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from shlex import quote

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.gate import AskGate, GateAnswer, GateProblem
from karhutla_dq.rules.suite import SuiteFile
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading, view_id
from karhutla_dq.warehouse.core.gate.decision import Facts, GatedTable, problems
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.validations import Verdict


@dataclass(frozen=True)
class Decision:
    problems: list[GateProblem]
    snapshots: dict[TableName, str | None]
    """Of the tables behind the report."""
    views: dict[TableName, str]
    """The definitions of the views that its queries read through."""
    max_age: timedelta
    grounds: list[tuple[SuiteFile, Verdict]]
    """Each suite as it stood, and the validation that answers for it."""


class Gate:
    def __init__(self, project: Project, ledger: Ledger, max_age: timedelta | None) -> None:
        """With no `max_age`, the project's setting applies, as it is at each call."""
        self.project = project
        self.ledger = ledger
        self._max_age = max_age

    @property
    def max_age(self) -> timedelta:
        return self.project.settings.dq_max_age if self._max_age is None else self._max_age

    def report(self, name: str) -> Report:
        reports = self.project.reports
        if name not in reports:
            hint = did_you_mean(name, reports) or f" It has: {', '.join(reports) or 'none'}."
            raise Refused(Status.NOT_FOUND, f"config/reports.yaml has no report {name[:100]!r}.{hint}")
        return reports[name]

    def answer(self, reading: Reading, question: AskGate) -> GateAnswer:
        if question.report is None:
            decision = self.decide(reading, [f"FROM {table.sql}" for table in question.tables])
        else:
            decision = self.decide_report(reading, question.report, self.report(question.report))
        return GateAnswer(open=not decision.problems, problems=tuple(decision.problems), enabled=bool(decision.max_age))

    def decide_report(self, reading: Reading, name: str, report: Report) -> Decision:
        try:
            return self.decide(reading, report.queries, report.requires)
        except Refused as refusal:
            if refusal.status != Status.INVALID_ARGUMENT:
                raise
            raise Refused(refusal.status, f"config/reports.yaml: {name}: {refusal.reason}", refusal.code) from None

    def decide(
        self, reading: Reading, queries: Sequence[str], requires: Sequence[TableName] = (), *, even_if_off: bool = False
    ) -> Decision:
        """The caller must be allowed to read what `queries` read, but not what is only required or a filter reads."""
        read = reading.reach(*queries)
        for table in sorted(read.tables):
            reading.require_readable(table)
        shaping = read.joined(reading.reach_of_filters(read.tables))
        whole = shaping.joined(reading.reach(*(f"FROM {table.sql}" for table in requires)))
        snapshots = {table: reading.snapshot_id(table) for table in sorted(whole.tables)}
        max_age = self.max_age or (timedelta.max if even_if_off else timedelta())
        if not max_age:
            return Decision([], snapshots, read.views, max_age, [])
        with self.ledger.index.current():  # as of one moment
            latest = {table: self.ledger.latest(table) for table in snapshots}
        suites, under = self.project.suites, cache(lambda view: reading.reach(f"FROM {view.sql}").tables)
        tables = [
            GatedTable(
                table,
                suites.of(table),
                latest[table],
                {view: view_id(text) for view, text in shaping.views.items() if watches(table, under(view))},
            )
            for table in snapshots
        ]
        read_by_rules = {table for each in tables for verdict in each.latest.values() for table in verdict.snapshots}
        facts = Facts(
            tables,
            snapshots | {table: reading.state(table) for table in read_by_rules - snapshots.keys()},
            self._remedies(reading, [table for table, seen in snapshots.items() if seen is None]),
            whole.system_tables,
            [view for view in whole.views if suites.of(view)],
            reading.access.caller.identity,
            datetime.now(UTC),
            max_age,
        )
        grounds = [
            (file, each.latest[file.suite.name])
            for each in tables
            for file in each.files
            if file.suite and file.suite.name in each.latest
        ]
        return Decision(problems(facts), snapshots, read.views, max_age, grounds)

    def _remedies(self, reading: Reading, missing: list[TableName]) -> dict[TableName, str]:
        if not missing:
            return {}
        loaded, existing, found = set(), reading.list_tables(), {}
        with suppress(ConfigError):  # It is among each table's problems.
            loaded = {table for table, config in self.project.tables.items() if not config.external}
        for table in missing:
            if table in loaded:
                found[table] = f"Load it with `karhutla-dq run {quote(str(table))}`"
            else:
                beside = [name.table for name, _ in existing if name.key[:2] == table.key[:2]]
                found[table] = f"{did_you_mean(table.table, beside)} Load it".lstrip()
        return found


def watches(table: TableName, under_view: set[TableName]) -> bool:
    """Whether redefining a view undoes this table's validations. One of typed-in values has no table of its own."""
    return table in under_view or not under_view
