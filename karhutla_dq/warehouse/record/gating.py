"""Gathers what the gate decides on, once each, in the caller's transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.project.suites import SuiteFile
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record import gate
from karhutla_dq.warehouse.record.chain import Link
from karhutla_dq.warehouse.record.disk import sha256
from karhutla_dq.warehouse.record.gate import Problem, Source
from karhutla_dq.warehouse.record.ledger import Ledger
from karhutla_dq.warehouse.storage.storage import Reading


@dataclass(frozen=True)
class Decision:
    problems: list[Problem]
    snapshots: dict[TableName, str | None]
    """Of the tables behind the report."""
    views: dict[TableName, str]
    """The definitions of the views that its queries read through."""
    max_age: timedelta
    grounds: list[tuple[SuiteFile, Link]]
    """Each suite as it stood, and the validation that answers for it."""


def view_id(reading: Reading, name: TableName) -> str | None:
    """What a view has in place of a snapshot id: redefining one changes what a rule reads, as a write does."""
    definition = reading.views_read(f"FROM {name.sql}").get(name)
    return definition and sha256(definition.encode())


def decide(
    project: Project,
    ledger: Ledger,
    reading: Reading,
    access: Access,
    queries: Sequence[str],
    requires: Sequence[TableName],
    max_age: timedelta,
) -> Decision:
    """The caller must be allowed to read what `queries` read, but not what is only required."""
    tables = {table for sql in queries for table in reading.tables_read(sql)}
    for table in sorted(tables):
        access.require_read(table)
    required = [f"FROM {table.sql}" for table in requires]
    tables |= {table for sql in required for table in reading.tables_read(sql)}
    system_tables = {name for sql in (*queries, *required) for name in reading.system_tables_read(sql)}
    behind = {table: reading.snapshot_id(table) for table in sorted(tables)}
    views = {view: text for sql in queries for view, text in reading.views_read(sql).items()}
    if not max_age:
        return Decision([], behind, views, max_age, [])
    with ledger.index.current():
        latest = {table: ledger.latest(table) for table in behind}
    suites = project.suites
    sources = [Source(table, suites.of(table), {name: v for name, (v, _) in latest[table].items()}) for table in behind]
    read_by_rules = {table for source in sources for verdict in source.latest.values() for table in verdict.snapshots}
    snapshots = behind | {
        table: reading.snapshot_id(table) or view_id(reading, table) for table in read_by_rules - behind.keys()
    }
    problems = gate.problems(sources, snapshots, system_tables, access.caller.identity, datetime.now(UTC), max_age)
    grounds = [
        (file, latest[source.table][file.suite.name][1])
        for source in sources
        for file in source.files
        if file.suite and file.suite.name in source.latest
    ]
    return Decision(problems, behind, views, max_age, grounds)
