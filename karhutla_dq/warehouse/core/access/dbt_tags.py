"""Follows tags into dbt's models. dbt fills them outside the warehouse, so their SQL is planned on empty tables."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import duckdb

from karhutla_dq.backends.routing import read_select
from karhutla_dq.errors import ConfigError, DataError, Refused, Status
from karhutla_dq.formats.dbt.config import DbtTable
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.project.dbt import dbt_graph
from karhutla_dq.project.project import Project
from karhutla_dq.readers.scratch import scratch_database
from karhutla_dq.sql.select import parse_select
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import ANY_COLUMN, CarriedTags, SourceColumn, TableVersion, TagSources

Columns = tuple[tuple[str, str], ...]
"""The name and type of each of a table's columns."""


class Inherited(NamedTuple):
    carried: CarriedTags
    unfollowed: str | None = None
    """The model whose SQL cannot be followed, if any. Each of its columns is taken to hold every tagged value."""


class DbtTags:
    """One transaction's reading of the manifest. A table that is not one of dbt's models inherits nothing."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._models: dict[TableName, DbtTable] = {}
        self._known: dict[TableName, Inherited] = {}
        self._upstream: dict[TableName, frozenset[TableName]] = {}
        self._by_hand: set[TableName] = set()
        project = transaction.access.project
        try:
            graph = dbt_graph(project.root, project.settings)
        except ConfigError as error:
            if transaction.access.classification.columns and _may_have_dbt(project):
                raise Refused(Status.UNAVAILABLE, f"No tag can be followed until this is fixed: {error}") from None
            return
        if graph:
            models = {name: each for name, each in graph.tables.items() if each.code is not None}
            self._by_hand = {name for name, each in models.items() if each.name in graph.config.tagged_by_hand}
            self._models = {name: each for name, each in models.items() if name not in self._by_hand}

    def tagged_behind(self, table: TableName) -> bool:
        """True if a column is tagged in any table that this one is built from, however far upstream."""
        tagged = self._transaction.access.classification.by_table
        return bool(tagged) and any(tagged.get(name) for name in self._behind(table))

    def inherited(self, table: TableName, columns: dict[str, str]) -> Inherited:
        """The columns upstream whose values each of these can show, whether or not they are tagged yet."""
        if table in self._models and table not in self._known:
            unfollowed = self._models[table].name if self.tagged_behind(table) else None
            self._known[table] = Inherited(dict.fromkeys(map(fold, columns), self._any_behind(table)), unfollowed)
            self._known[table] = self._followed(table, columns) or self._known[table]
        return self._known.get(table, Inherited({}))

    def carried_by(self, stored: TableVersion) -> CarriedTags:
        """What the table's columns carry. While the manifest has its model, that replaces what was only assumed."""
        by_hand = stored.table in self._by_hand
        if not (by_hand or stored.table in self._models):
            return stored.carried
        return {
            column: frozenset(
                mark for mark in held if not (isinstance(mark, SourceColumn) and (by_hand or mark.column == ANY_COLUMN))
            )
            for column, held in stored.carried.items()
        }

    def _behind(self, table: TableName) -> frozenset[TableName]:
        if table in self._models and table not in self._upstream:
            self._upstream[table] = frozenset()  # Its SQL may name the table itself.
            for name in self._inputs(table):
                self._upstream[table] |= {name} | self._behind(name)
        return self._upstream.get(table, frozenset())

    def _any_behind(self, table: TableName) -> TagSources:
        return frozenset(SourceColumn.of(name, ANY_COLUMN) for name in self._behind(table))

    def _inputs(self, table: TableName) -> list[TableName]:
        model = self._models[table]
        inputs = set(model.built_from)
        with suppress(DataError):  # SQL may name a table with no `ref`.
            inputs |= read_select(self._transaction.access.project.sources, model.code or "").tables
        return sorted(inputs)

    def _followed(self, table: TableName, columns: dict[str, str]) -> Inherited | None:
        model, inputs = self._models[table], list(filter(None, map(self._transaction.find, self._inputs(table))))
        flows = _flows(model.code or "", tuple((each.table, tuple(each.columns.items())) for each in inputs))
        if flows is None:
            return None
        upstream = {each.table: self.inherited(each.table, each.columns) for each in inputs}
        carried, unfollowed = {}, None
        for name, kind in columns.items():
            # A snapshot adds times, a flag and a hash of its key. Any other column is left from SQL that is not known.
            is_own = model.kind == "snapshot" and (kind != "VARCHAR" or fold(name) == "dbt_is_deleted")
            held = flows.get(fold(name), frozenset() if is_own else self._any_behind(table))
            for mark in (mark for mark in held if isinstance(mark, SourceColumn)):
                behind = upstream.get(TableName(*mark[:3]), Inherited({}))
                if more := behind.carried.get(mark.column):
                    held, unfollowed = held | more, unfollowed or behind.unfollowed
            carried[fold(name)] = held
        return Inherited(carried, unfollowed)


def _may_have_dbt(project: Project) -> bool:
    """For a project whose settings may not be readable."""
    with suppress(OSError):
        return b"dbt" in (project.root / "config/project.yaml").read_bytes()
    return True


@lru_cache(maxsize=4096)
def _flows(sql: str, inputs: tuple[tuple[TableName, Columns], ...]) -> CarriedTags | None:
    """The input columns that each of the query's columns can show. None if that is not certain. No row is read."""
    from karhutla_dq.warehouse.core.access.tag_flow import UNCERTAIN, Flow

    sources: dict[TableName, list[TagSources]] = {
        table: [frozenset({SourceColumn.of(table, name)}) for name, _ in columns] for table, columns in inputs
    }
    with suppress(DataError, duckdb.Error, *UNCERTAIN), scratch_database() as (database, _):
        parse_select(sql)
        database.execute("SET enable_external_access = false")
        for table, columns in inputs:
            catalog, schema, _name = map(quote, table.parts)
            listed = ", ".join(f"{quote(name)} {_type_here(database, kind)}" for name, kind in columns)
            database.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {catalog}; USE {catalog}")
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {catalog}.{schema}; CREATE TABLE {table.sql} ({listed})")
        [(answer,)] = database.execute("SELECT json_serialize_plan(?)", [sql]).fetchall()
        [plan] = json.loads(answer)["plans"]
        flows: dict[str, TagSources] = {}
        for name, (_, held) in zip(database.sql(sql).columns, Flow(sources).destinations(plan), strict=True):
            flows[fold(name)] = flows.get(fold(name), frozenset()) | held
        return flows
    return None


def _type_here(database: duckdb.DuckDBPyConnection, kind: str) -> str:
    """Text stands in for a type of PostgreSQL that DuckDB lacks."""
    try:
        return str(database.sqltype(kind))
    except duckdb.Error:
        return "VARCHAR"
