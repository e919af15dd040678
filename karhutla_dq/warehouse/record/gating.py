"""Gathers what the gate decides on, once each, in the caller's transaction."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from karhutla_dq.errors import DataError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.project.suites import SuiteFile
from karhutla_dq.sources.select import parse_select
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record import gate
from karhutla_dq.warehouse.record.chain import Link
from karhutla_dq.warehouse.record.gate import Problem, Source
from karhutla_dq.warehouse.record.ledger import Ledger
from karhutla_dq.warehouse.storage.storage import Reading


@dataclass
class Inputs:
    tables: set[TableName] = field(default_factory=set)
    """Base tables, and names under which there is nothing."""
    system_tables: set[str] = field(default_factory=set)

    def add_query(self, reading: Reading, sql: str) -> None:
        try:
            self.tables |= reading.tables_read(sql)
            self.system_tables |= reading.system_tables_read(sql)
        except Refused as refusal:
            # A table that is not loaded yet is a reason among the others, not an error.
            named = _named_in(sql) if refusal.status == Status.NOT_FOUND else ()
            if not self.add_names(reading, named):
                raise

    def add_names(self, reading: Reading, names: Iterable[TableName]) -> bool:
        """A view stands for its base tables. True if a name leads nowhere."""
        missing = False
        for name in names:
            if reading.snapshot_id(name) is None:
                try:
                    self.tables |= reading.tables_read(f"FROM {name.sql}")
                    self.system_tables |= reading.system_tables_read(f"FROM {name.sql}")
                    continue
                except Refused as refusal:
                    if refusal.status != Status.NOT_FOUND:
                        raise
                    missing = True
            self.tables.add(name)
        return missing


@dataclass(frozen=True)
class Decision:
    problems: list[Problem]
    snapshots: dict[TableName, str | None]
    """Of the tables behind the report."""
    max_age: timedelta
    grounds: list[tuple[SuiteFile, Link]]
    """Each suite as it stood, and the validation that answers for it."""


def inputs_of(reading: Reading, report: Report) -> Inputs:
    inputs = Inputs()
    for sql in (report.sql, *(check.sql for check in report.asserts)):
        inputs.add_query(reading, sql)
    inputs.add_names(reading, report.requires)
    return inputs


def decide(
    project: Project, ledger: Ledger, reading: Reading, access: Access, inputs: Inputs, max_age: timedelta
) -> Decision:
    behind = {table: reading.snapshot_id(table) for table in sorted(inputs.tables)}
    if not max_age:
        return Decision([], behind, max_age, [])
    with ledger.index.current():
        latest = {table: ledger.latest(table) for table in behind}
    suites = project.suites
    sources = [Source(table, suites.of(table), {name: v for name, (v, _) in latest[table].items()}) for table in behind]
    read_by_rules = {table for source in sources for verdict in source.latest.values() for table in verdict.snapshots}
    snapshots = behind | {table: reading.snapshot_id(table) for table in read_by_rules - behind.keys()}
    problems = gate.problems(
        sources, snapshots, inputs.system_tables, access.caller.identity, datetime.now(UTC), max_age
    )
    grounds = [
        (file, latest[source.table][file.suite.name][1])
        for source in sources
        for file in source.files
        if file.suite and file.suite.name in source.latest
    ]
    return Decision(problems, behind, max_age, grounds)


def _named_in(sql: str) -> frozenset[TableName]:
    try:
        return parse_select(sql).tables
    except DataError:
        return frozenset()
