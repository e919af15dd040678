"""What the ledger tells of a table's earlier validations."""

import json
from datetime import datetime

from karhutla_dq.backends.source import rows_of
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.source import WarehouseSource
from karhutla_dq.names import TableName
from karhutla_dq.sql.nodes import Literal, Sql

_RECENT = 2000


def last_passes(connection: Connection, table: TableName, suite: str) -> dict[str, datetime]:
    """When each of the suite's rules last passed, among its recent validations of the whole table."""
    template = (
        "SELECT validated_at, CAST(results AS VARCHAR) FROM karhutla_dq_ledger()"
        " WHERE table_name = {} AND suite = {} AND partial IS NULL ORDER BY validated_at DESC LIMIT {}"
    )
    history = rows_of(WarehouseSource(connection), Sql(template, Literal(str(table)), Literal(suite), Literal(_RECENT)))
    return {entry["name"]: at for at, results in reversed(history) for entry in json.loads(results) if entry["success"]}
