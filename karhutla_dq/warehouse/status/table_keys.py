"""Primary and foreign keys, for SQL clients that draw joins. A caller learns only of tables that it may read."""

from typing import NamedTuple

from karhutla_dq.names import TableName
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading


class ForeignKeyColumn(NamedTuple):
    parent: TableName
    parent_column: str
    child: TableName
    child_column: str
    place: int
    """In its key, from 1."""
    key: str


def primary_keys(reading: Reading) -> dict[TableName, list[str]]:
    """The columns of each PRIMARY KEY constraint."""
    with reading.refusals():
        found = reading.run(
            "SELECT database_name, schema_name, table_name, constraint_column_names FROM duckdb_constraints() "
            "WHERE constraint_type = 'PRIMARY KEY'"
        )
    visible = dict(reading.list_tables())
    return {table: columns for *parts, columns in found if (table := TableName(*parts)) in visible}


def foreign_keys(reading: Reading) -> list[ForeignKeyColumn]:
    """Those under `references` in config/tables.yaml."""
    visible = dict(reading.list_tables())
    return [
        ForeignKeyColumn(key.table, target, table, column, place, name)
        for table, config in reading.access.project.tables.items()
        for name, key in config.references.items()
        if table in visible and key.table in visible
        for place, (column, target) in enumerate(zip(key.columns, key.targets, strict=True), 1)
    ]
