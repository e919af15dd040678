"""Finds what is wrong with a control whose columns all exist: their types, and its conditions."""

from collections.abc import Container, Iterator
from contextlib import suppress

from karhutla_dq.backends.source import QueryError
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.source import WarehouseSource
from karhutla_dq.errors import Refused
from karhutla_dq.formats.controls.control import Control
from karhutla_dq.names import TableName
from karhutla_dq.protocol.tables import DescribeTable
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Sql


def control_problems(connection: Connection, remote: Container[str], table: TableName, rule: Rule) -> Iterator[str]:
    """Nothing for any other rule. A table that is absent, hidden or in a `remote` catalog is not checked."""
    if not isinstance(check := rule.check, Control):
        return
    names = [table, *check.reads_elsewhere()]
    tables: dict[TableName, Table] = {}
    for name in (name for name in names if name.key[0] not in remote):
        with suppress(Refused):
            tables[name] = Table(Sql(name.sql), connection.call(DescribeTable(table=name)).columns)
    try:
        check.require_types(*map(tables.get, names))
        for sql in rule.queries(table) if tables.keys() == set(names) else ():
            WarehouseSource(connection).fetch(f"DESCRIBE {sql}")
    except RuleError as error:
        yield error.message
    except QueryError as error:
        yield error.cause
