"""The four monitoring views. Every warehouse has them, and each reader finds in them what they may read whole."""

from functools import partial

from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.rules.quarantine import RATE
from karhutla_dq.warehouse.core.archive.index import Index
from karhutla_dq.warehouse.core.catalog.storage import SharedTable, SystemTables
from karhutla_dq.warehouse.status.split_days import SplitDays
from karhutla_dq.warehouse.status.tallies import RULE_COLUMNS, Tallies

_RULE_DAYS = """(
    SELECT table_name, source, event_date, rule.name AS rule, rule.is_reference, rule.failed,
           quarantine_count + valid_count - rule.failed AS passed
    FROM (SELECT *, unnest(rules) AS rule FROM karhutla_split_days())
    UNION ALL BY NAME
    FROM karhutla_validated_{}()
    WHERE lower(table_name) NOT IN (SELECT lower(table_name) FROM karhutla_split_days()))"""

_QUERIES = {
    "dq_expectations_summary": f"""
        SELECT event_date, table_name, rule AS expectation_name, passed AS passed_records, failed AS failed_records
        FROM {_RULE_DAYS.format("days")}""",
    "dq_quarantine_summary": """
        SELECT source, event_date, quarantine_count FROM karhutla_split_days() WHERE quarantine_count > 0""",
    "dq_referential_orphans": f"""
        SELECT source, rule AS check_name, event_date, failed AS orphan_count
        FROM {_RULE_DAYS.format("orphans")} WHERE is_reference AND failed > 0""",
    "dq_quarantine_rate": f"""
        SELECT source, event_date, quarantine_count, valid_count, {RATE} AS quarantine_rate
        FROM karhutla_split_days()""",
}

VIEWS = {TableName.qualify(name): f"CREATE VIEW {name} AS {query}" for name, query in _QUERIES.items()}
"""Each view's CREATE statement, for `Storage`."""


def system_tables(project: Project, ledger: Index) -> SystemTables:
    """The table functions that the views read."""
    split_days, tallies = SplitDays(project), Tallies(project, ledger)
    return {
        "karhutla_split_days": lambda _: SharedTable("*", split_days.rows),
        "karhutla_validated_days": lambda _: SharedTable(RULE_COLUMNS, tallies.rows),
        "karhutla_validated_orphans": lambda _: SharedTable(RULE_COLUMNS, partial(tallies.rows, orphans=True)),
    }
