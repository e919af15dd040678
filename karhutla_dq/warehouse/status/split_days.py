"""What each split holds, by day. It is counted once for each version of its tables."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from karhutla_dq.names import TableName, fold
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import Tables
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.quarantine import ADDED, daily_counts, dated_rows, parts_of
from karhutla_dq.rules.table import MOMENTS, Column, Table
from karhutla_dq.sql.nodes import Sql
from karhutla_dq.warehouse.core.access.masks import masks_of
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.quarantine.notes import read_notes

_RULE = pa.struct({"name": pa.string(), "is_reference": pa.bool_(), "failed": pa.int64()})
_SCHEMA = pa.schema(
    {
        "table_name": pa.string(),
        "source": pa.string(),
        "event_date": pa.date32(),
        "quarantine_count": pa.int64(),
        "valid_count": pa.int64(),
        "rules": pa.list_(_RULE),
    }
)


class SplitDays:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._counted: dict[TableName, tuple[Any, pa.Table]] = {}

    def rows(self, transaction: Transaction) -> pa.Table:
        return pa.concat_tables([_SCHEMA.empty_table(), *self._visible(transaction, self._project.declared)])

    def _visible(self, transaction: Transaction, declared: Tables) -> Iterator[pa.Table]:
        access, zone = transaction.access, self._project.settings.timezone
        for source, config in declared.tables.items():
            if not config.quarantine or not access.sees_whole(source):
                continue
            parts = [stored for part in parts_of(source) if (stored := transaction.find(part))]
            if len(parts) < 3 or not all(stored.columns.keys() >= {*ADDED} for stored in parts):
                continue
            partition = _partition(parts[1:], config.partition.column) if config.partition else None
            if partition and fold(partition.name) in masks_of(transaction, parts[1]):
                continue  # its days are a masked column's values
            names = {"table_name": str(source), "source": declared.source_name(source)}
            basis = [stored.version for stored in parts], partition, zone, names
            known = self._counted.get(source)
            if not known or known[0] != basis:
                days = _count(transaction, parts[0].table, dated_rows(source, partition, zone))
                known = self._counted[source] = basis, pa.Table.from_pylist([names | day for day in days], _SCHEMA)
            yield known[1]


def _partition(sides: list[TableVersion], name: str) -> Column | None:
    """The partition column, or None if it holds no dates. The rule on the rate then fails, and says why."""
    with suppress(RuleError):
        valid, aside = (Table(Sql(stored.table.sql), stored.columns).column(name) for stored in sides)
        return valid if valid == aside and valid.kind in MOMENTS else None
    return None


def _count(transaction: Transaction, tagged: TableName, rows: Sql) -> list[dict[str, Any]]:
    applied = read_notes(transaction, tagged).applied
    # Days travel as numbers, since Python's calendar is shorter than SQL's.
    day = "event_date - DATE '1970-01-01'"
    broken = f"SELECT {day} AS day, unnest(failed_rules) AS rule FROM ({rows.text}) WHERE len(failed_rules) > 0"
    failed = {
        (day, rule): count for day, rule, count in transaction.run(f"SELECT *, count(*) FROM ({broken}) GROUP BY ALL")
    }
    return [
        {
            "event_date": number,
            "quarantine_count": aside,
            "valid_count": valid,
            "rules": [(rule, is_reference, failed.get((number, rule), 0)) for rule, is_reference in applied.items()],
        }
        for number, aside, valid in transaction.run(
            f"SELECT {day}, quarantine_count, valid_count FROM ({daily_counts(rows).text}) ORDER BY 1"
        )
    ]
