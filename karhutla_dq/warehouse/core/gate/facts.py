"""Gathers what the gate decides on, once each, in the caller's transaction."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from karhutla_dq.errors import Code, ConfigError, Refused, Status
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.gate import AskGate, GateAnswer, GateProblem
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.suite import SuiteFile
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate import decision
from karhutla_dq.warehouse.core.gate.chain_walk import ChainWalk
from karhutla_dq.warehouse.core.gate.coverage import FaultName
from karhutla_dq.warehouse.core.gate.decision import Facts, GatedTable, ReportPeriod, TableSnapshot
from karhutla_dq.warehouse.core.gate.issuer_limits import problems_of_issuer
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.validations import Verdict


class Ground(NamedTuple):
    """A suite file, and the validation of it that the gate goes by."""

    file: SuiteFile
    verdict: Verdict
    current: bool
    """False if it is of a snapshot that the table has left behind."""


@dataclass(frozen=True)
class Decision:
    snapshots: dict[TableName, str | None]
    """Of the tables that the report itself reads or requires."""
    views: dict[TableName, str]
    """The definitions of the views that its queries read through."""
    max_age: timedelta
    chain: Mapping[TableSnapshot, GatedTable] = field(default_factory=dict)
    by_snapshot: Mapping[TableSnapshot, list[GateProblem]] = field(default_factory=dict)
    of_report: Sequence[GateProblem] = ()
    waived: Mapping[TableSnapshot, list[Waiver]] = field(default_factory=dict)
    to_waive: Mapping[TableSnapshot, list[FaultName]] = field(default_factory=dict)
    """The faults behind its problems that a waiver could cover."""

    @property
    def waivers(self) -> list[Waiver]:
        """Each waiver that the decision relies on, once."""
        return list({each.waiver_id: each for found in self.waived.values() for each in found}.values())

    @property
    def problems(self) -> list[GateProblem]:
        """Those of the first broken links. It is empty only if nothing on the chain has any."""
        return self.first_problems()

    @property
    def grounds(self) -> list[Ground]:
        files = ((gated, file) for gated in self.chain.values() for file in gated.files)
        return [
            Ground(file, gated.latest[file.suite.name], gated.current)
            for gated, file in files
            if file.suite and file.suite.name in gated.latest
        ]

    def first_problems(self, among: Collection[TableSnapshot] | None = None) -> list[GateProblem]:
        asked = self.chain if among is None else among
        kept = {snapshot: self.by_snapshot[snapshot] for snapshot in asked}
        chain = {snapshot: self.chain[snapshot] for snapshot in asked}
        first = decision.first_broken(chain, [snapshot for snapshot, found in kept.items() if found])
        return [
            problem for snapshot in sorted(first, key=lambda snapshot: snapshot.table) for problem in kept[snapshot]
        ] + [*(self.of_report if among is None else ())]

    def problems_of(self, table: TableName) -> list[GateProblem]:
        """For an overview: the problems of one of the tables asked about, and of the first broken links behind it."""
        own = TableSnapshot(table, self.snapshots.get(table))
        if own not in self.chain:  # It is a view.
            return [problem for problem in self.of_report if problem.table == str(table)]
        behind = [own]
        for snapshot in behind:  # It grows meanwhile.
            behind += {TableSnapshot(link.table, link.snapshot_id) for link in self.chain[snapshot].links} - {*behind}
        return [*self.first_problems(behind[1:]), *self.by_snapshot[own]]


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

    def values(self, report: Report, given: Mapping[str, Any]) -> dict[str, Any]:
        """For a question: the values of those parameters that are given or have a default."""
        known = {name: each for name, each in report.parameters.items() if name in given or each.default is not None}
        try:
            return report.model_copy(update={"parameters": known}).values(
                given, datetime.now(self.project.settings.timezone)
            )
        except ConfigError as error:
            raise Refused(Status.INVALID_ARGUMENT, str(error), Code.BAD_REQUEST) from None

    def answer(self, reading: Reading, question: AskGate) -> GateAnswer:
        if question.report is None:
            decided = self.decide(reading, [f"FROM {table.sql}" for table in question.tables])
        else:
            decided = self.decide_named(reading, question.report, question.parameters)
        problems = decided.problems
        return GateAnswer(
            open=not problems, problems=tuple(problems), enabled=bool(decided.max_age), waivers=tuple(decided.waivers)
        )

    def decide_named(
        self, reading: Reading, name: str, given: Mapping[str, Any], *, for_display: bool = False
    ) -> Decision:
        """For a question on a report or, if there is none of that name, on one of dbt's exposures."""
        if name not in self.project.reports and (graph := self.project.dbt):
            if name in graph.exposures:
                return self.decide(
                    reading, [f"FROM {table.sql}" for table in graph.exposures[name]], as_issuer=not for_display
                )
            if hint := did_you_mean(name, graph.exposures):
                raise Refused(Status.NOT_FOUND, f"There is no report or dbt exposure {name[:100]!r}.{hint}")
        report = self.report(name)
        decide = self.decide_for_display if for_display else self.decide_report
        return decide(reading, name, report, self.values(report, given))

    def decide_for_display(self, reading: Reading, name: str, report: Report, values: Mapping[str, Any]) -> Decision:
        """What a caller has validated or waived counts against them only if they could issue the report."""
        as_issuer = not reading.access.roles.isdisjoint(report.roles)
        return self.decide_report(reading, name, report, values, as_issuer=as_issuer)

    def decide_report(
        self, reading: Reading, name: str, report: Report, values: Mapping[str, Any], *, as_issuer: bool = True
    ) -> Decision:
        try:
            period = report_period(report, values)
            decided = self.decide(reading, report.queries, report.requires, period=period, as_issuer=as_issuer)
            return replace(decided, of_report=decided.of_report or problems_of_issuer(reading, report, values))
        except Refused as refusal:
            if refusal.status != Status.INVALID_ARGUMENT:
                raise
            raise Refused(refusal.status, f"config/reports.yaml: {name}: {refusal.reason}", refusal.code) from None

    def decide(
        self,
        reading: Reading,
        queries: Sequence[str],
        requires: Sequence[TableName] = (),
        *,
        period: ReportPeriod | None = None,
        even_if_off: bool = False,
        as_issuer: bool = True,
        only_upstream: Collection[TableName] = (),
    ) -> Decision:
        """The caller must be allowed to read what `queries` read, but not what is required, upstream or in a filter."""
        read = reading.reach(*queries)
        for table in sorted(read.tables):
            reading.require_readable(table)
        shaping = read.joined(reading.reach_of_filters(read.tables))
        whole = shaping.joined(*map(reading.reach_of_table, requires))
        snapshots = {table: reading.snapshot_id(table) for table in sorted(whole.tables)}
        max_age = self.max_age or (timedelta.max if even_if_off else timedelta())
        if not max_age:
            return Decision(snapshots, read.views, max_age)
        walk = ChainWalk(reading, self.ledger, shaping.views)
        chain = walk.walk(snapshots)
        verdicts = (verdict for each in chain.values() if each.current for verdict in each.verdicts.values())
        views = {**whole.views, **walk.views}
        facts = Facts(
            chain,
            snapshots.keys(),
            {table: walk.loads.state(table) for verdict in verdicts for table in verdict.snapshots},
            _spelling_hints(reading, [snapshot.table for snapshot in chain if snapshot.snapshot_id is None]),
            whole.system_tables,
            [view for view in views if walk.loads.suites.of(view)],
            [view for view in views if walk.loads.is_declared(view)],
            period,
            reading.access.caller.identity if as_issuer else "",
            datetime.now(UTC),
            max_age,
            only_upstream,
        )
        of_report = list(decision.problems_of_report(facts))
        by_snapshot, waived, to_waive = decision.judge(facts)
        return Decision(snapshots, read.views, max_age, chain, by_snapshot, of_report, waived, to_waive)


def report_period(report: Report, values: Mapping[str, Any]) -> ReportPeriod | None:
    """None unless the report has exactly one parameter of the type `period`, and its value is known."""
    names = [name for name, parameter in report.parameters.items() if parameter.type == "period"]
    if len(names) != 1 or names[0] not in values:
        return None
    period = values[names[0]]
    return ReportPeriod(period["first_day"], period["last_day"], period["end"] <= datetime.now(UTC))


def _spelling_hints(reading: Reading, missing: list[TableName]) -> dict[TableName, str]:
    existing = [name for name, _ in reading.list_tables()] if missing else []
    return {
        table: did_you_mean(table.table, (name.table for name in existing if name.key[:2] == table.key[:2]))
        for table in missing
    }
