"""What is kept with a validation, to tell later whether it is out of date."""

from contextlib import suppress
from typing import NamedTuple

from karhutla_dq.backends.routing import read_select
from karhutla_dq.errors import ConfigError, DataError, Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.rules.suite import Suite
from karhutla_dq.warehouse.core.access.filters import read_by_filters
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.versions import view_id


class Basis(NamedTuple):
    """All that a suite's verdict depends on, but for the clock. Sensors use it. It covers warnings too."""

    rules: str
    """A digest of the suite's rules."""
    tables: dict[str, str | None]
    """The snapshot of each table, and the id of each view, that they read."""


def basis_of(reading: Reading, table: TableName, suite: Suite) -> Basis:
    names = {table}
    for sql in (sql for rule in suite.rules for sql in rule.queries(table)):
        with suppress(Refused):  # The rule fails whatever the data.
            reach = reading.reach(sql)
            names |= {*reach.tables, *reach.views}
    return Basis(digest_of_rules(suite), {str(each): reading.state(each) for each in names})


def digest_of_rules(suite: Suite) -> str:
    return digest_of([(rule.name, rule.severity, rule.digest) for rule in suite.rules])


def views_of_reports(project: Project, reading: Reading, table: TableName) -> dict[TableName, str]:
    """For the gate: the id of each view that a report, a derived table or a row filter reads, on the table's engine."""
    names = read_by_filters(reading.access.policy)
    with suppress(ConfigError):  # then no report runs at all
        for report in project.reports.values():
            names.update(report.requires)
            for sql in report.queries:
                with suppress(DataError):
                    names |= read_select(project.sources, sql).tables
    with suppress(ConfigError):
        for config in project.tables.values():
            names.update(config.built_from)
            with suppress(DataError):
                names |= read_select({}, config.sql).tables if config.sql else set()
    sources = project.sources
    engine = sources.get(table.key[0])
    found: dict[TableName, str] = {}
    for view in reading.views_among([name for name in names if sources.get(name.key[0]) is engine]):
        with suppress(Refused):
            found |= reading.reach(f"FROM {view.sql}").views
    return {view: view_id(definition) for view, definition in found.items()}
