"""A warehouse table as one caller sees it, for advice that stores nothing."""

import json
from datetime import datetime

from karhutla_dq.backends.source import Dataset, rows_of
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.source import WarehouseSource, as_stored
from karhutla_dq.names import TableName
from karhutla_dq.sql.nodes import Literal, Sql

_RECENT = 2000


def seen_by(connection: Connection, table: TableName) -> tuple[Dataset, list[str], dict[str, list[str]]]:
    """Its rows, its tagged columns, and the tag and mask of those that are masked for this caller."""
    state = connection.action("dq_table", {"table": str(table)})
    dataset = Dataset(WarehouseSource(connection), as_stored(table.sql, state), state["table"], types=state["columns"])
    return dataset, state["tagged"], state["masks"]


def last_passes(dataset: Dataset, suite: str) -> dict[str, datetime]:
    """When each rule last passed, among the table's recent whole validations."""
    template = (
        "SELECT validated_at, CAST(results AS VARCHAR) FROM karhutla_dq_ledger()"
        " WHERE table_name = {} AND suite = {} AND partial IS NULL ORDER BY validated_at DESC LIMIT {}"
    )
    history = rows_of(dataset.source, Sql(template, Literal(dataset.label), Literal(suite), Literal(_RECENT)))
    return {entry["name"]: at for at, results in reversed(history) for entry in json.loads(results) if entry["success"]}
