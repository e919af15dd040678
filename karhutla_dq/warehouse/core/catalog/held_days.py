"""Counts a table's rows by day. That tells which days it holds when no load of each day is on record."""

from datetime import date
from functools import lru_cache

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Partition
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion


def rows_by_day(transaction: Transaction, stored: TableVersion, partition: Partition) -> dict[date, int]:
    """The count of rows in each day or month, by its first day. Each version of the table is scanned once."""
    try:
        day = partition.timeline(stored.columns, transaction.access.project.settings.timezone).day.text
    except ConfigError:  # The partition's column is missing, or holds no dates.
        return {}
    counted = f"SELECT date_trunc('{partition.by}', {day})::DATE AS day, count(*) FROM {stored.table.sql} GROUP BY 1"
    known = _counts_of(stored.table, stored.version)
    if counted not in known:
        known[counted] = dict(transaction.run(f"FROM ({counted}) WHERE isfinite(day)"))
    return known[counted]


@lru_cache(maxsize=256)
def _counts_of(table: TableName, version: str) -> dict[str, dict[date, int]]:
    """The place where one version's counts are kept, by their query."""
    return {}
