"""Gathers what the gate decides on, once each, in the caller's transaction."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from karhutla_dq.errors import ConfigError, DataError, Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.project.suites import SuiteFile
from karhutla_dq.sources.remote.routing import read_select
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


def views_of_reports(project: Project, reading: Reading, table: TableName) -> dict[TableName, str]:
    """The id of each view that a report reads on the table's engine. A verdict keeps them, for the gate to compare."""
    names: set[TableName] = set()
    with suppress(ConfigError):  # then no report runs at all
        for report in project.reports.values():
            names.update(report.requires)
            for sql in report.queries:
                with suppress(DataError):
                    names |= read_select(project.sources, sql).tables
    engine = project.sources.get(table.key[0])
    found: dict[TableName, str] = {}
    for view in reading.views_among([name for name in names if project.sources.get(name.key[0]) is engine]):
        with suppress(Refused):
            found |= reading.views_read(f"FROM {view.sql}")
    return {view: sha256(definition.encode()) for view, definition in found.items()}


def decide(
    project: Project,
    ledger: Ledger,
    reading: Reading,
    access: Access,
    queries: Sequence[str],
    requires: Sequence[TableName],
    max_age: timedelta,
) -> Decision:
    """The caller must be allowed to read what `queries` read, but not what is only required or a row filter reads."""
    tables = {table for sql in queries for table in reading.tables_read(sql)}
    for table in sorted(tables):
        access.require_read(table)
    tables |= {other for table in tables for other in reading.tables_behind_filter(table)}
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
    under = {view: reading.tables_read(f"FROM {view.sql}") for view in views}
    sources = [
        Source(
            table,
            suites.of(table),
            {name: verdict for name, (verdict, _) in latest[table].items()},
            {view: sha256(definition.encode()) for view, definition in views.items() if table in under[view]},
        )
        for table in behind
    ]
    read_by_rules = {table for source in sources for verdict in source.latest.values() for table in verdict.snapshots}
    snapshots = behind | {
        table: reading.snapshot_id(table) or view_id(reading, table) for table in read_by_rules - behind.keys()
    }
    problems = gate.problems(sources, snapshots, system_tables, access.caller.identity, datetime.now(UTC), max_age)
    passed_through = {*views, *(view for sql in required for view in reading.views_read(sql))}
    problems += [gate.suite_of_a_view(view) for view in sorted(passed_through) if suites.of(view)]
    grounds = [
        (file, latest[source.table][file.suite.name][1])
        for source in sources
        for file in source.files
        if file.suite and file.suite.name in source.latest
    ]
    return Decision(problems, behind, views, max_age, grounds)
