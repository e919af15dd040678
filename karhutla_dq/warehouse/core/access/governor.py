"""Makes a statement read only what its caller may see.

A table that the caller sees whole is read directly. Anything else is read through a temporary view of the caller's own
connection, which holds the masks and the row filter.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa

from karhutla_dq.errors import Code, ConfigError, Refused, Status
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, TableName, did_you_mean, fold, quote
from karhutla_dq.rules.quarantine import source_of
from karhutla_dq.sql.select import BadSQL, Reference, Select, parse_select
from karhutla_dq.warehouse.core.access.filters import row_filter
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.access.listings import listing
from karhutla_dq.warehouse.core.access.masks import checked_masks, mask_sql, masked_type, set_key_variables
from karhutla_dq.warehouse.core.access.rewrite import Rewrite, TablePath
from karhutla_dq.warehouse.core.catalog.lakes import PinnedTable
from karhutla_dq.warehouse.core.catalog.reach import view_parts
from karhutla_dq.warehouse.core.catalog.transaction import NO_ROW, Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion


class SharedTable(NamedTuple):
    """A system table that is too large to copy for each caller, who sees only the SELECT list `columns` over it."""

    columns: str
    rows: Callable[[Transaction], pa.Table]


SystemTables = Mapping[str, Callable[[Access], pa.Table | SharedTable]]
Home = tuple[str, str]
"""The catalog and schema that an unqualified name means."""

MAX_VIEW_DEPTH = 32
_HOME: Home = (DEFAULT_CATALOG, DEFAULT_SCHEMA)
_APPENDED = "karhutla_appended"
_ASKS_THE_CATALOG = re.compile("current_(database|catalog)", re.I)


@dataclass(frozen=True)
class Governed:
    """SQL that obeys the caller's grants, masks and row filters, and the names of its parameters."""

    sql: str
    parameters: tuple[str, ...] = ()

    def values(self, row: pa.Table) -> Iterator[Any]:
        """Each row of parameters, as DuckDB takes it."""
        by_name = set(row.column_names) == set(self.parameters)
        for batch in row.to_batches(10_000):
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                if all(map(str.isdigit, self.parameters)) or len(values) != len(self.parameters):
                    yield values
                else:
                    yield dict(zip(row.column_names if by_name else self.parameters, values, strict=True))


class Governor:
    """Checks one statement's grants, and rewrites it to obey the caller's masks and row filters."""

    def __init__(self, transaction: Transaction, system_tables: SystemTables, key: bytes) -> None:
        self.read: dict[TableName, TableVersion] = {}
        """The base tables that the statement reads."""
        self.views: list[str] = []
        """The queries of the views that it reads through."""
        self.pivot_queries: list[str] = []
        """The queries that were run to find the values of each PIVOT with no IN list."""
        self._transaction = transaction
        self._system_tables = system_tables
        self._key = key
        self._placed: dict[TableName | Reference, TablePath] = {}
        self._depth = 0

    def select(self, sql: str, home: Home = _HOME) -> Governed:
        select = parse_select(sql)
        places = self._places(select, home)
        self._transaction.refuse_stored_code(sql)
        if _ASKS_THE_CATALOG.search(sql):  # DuckDB's own default catalog is kept empty, and is no client's business.
            self._transaction.run(f"CREATE OR REPLACE TEMP MACRO current_database() AS '{DEFAULT_CATALOG}'")
        if select.has_open_pivot:
            return self._rewritten(Rewrite(sql), places)
        return Governed(sql if _in_place(places) else _rewrite_select(sql, tuple(places.items())), select.parameters)

    def write(self, rewrite: Rewrite) -> Governed:
        places = self._places(rewrite.select, _HOME)
        if _in_place(places) and not rewrite.select.has_open_pivot:
            return Governed(rewrite.select.sql, rewrite.select.parameters)
        return self._rewritten(rewrite, places)

    def readable(self, table: TableName) -> TableVersion:
        self._transaction.require_read(table)
        return self._transaction.require(table)

    def columns(self, stored: TableVersion) -> dict[str, str]:
        """A base table's names and types, as the caller's queries meet them."""
        masks = checked_masks(self._transaction, stored)
        return {
            name: masked_type(kind, masks[fold(name)][1]) if fold(name) in masks else kind
            for name, kind in stored.columns.items()
        }

    def _rewritten(self, rewrite: Rewrite, places: dict[Reference, TablePath]) -> Governed:
        rewrite.place(places)
        self._transaction.pivot_values.pop(rewrite.select.sql, None)
        self._transaction.names_hold_values |= rewrite.select.has_open_pivot
        self.pivot_queries += rewrite.fill_pivots(partial(self._find_pivot_values, rewrite.select.sql))
        return Governed(rewrite.sql(), rewrite.select.parameters)

    def _find_pivot_values(self, statement: str, query: str) -> list[tuple[Any, ...]]:
        values = self._transaction.run(query)
        self._transaction.pivot_values.setdefault(statement, []).append(values)
        return values

    def _places(self, select: Select, home: Home) -> dict[Reference, TablePath]:
        places = {}
        for reference in sorted(select.references):  # so that the same statement always gets the same refusal
            table = reference.table(*home) if reference.kind == "table" else None
            key = table or reference
            if key not in self._placed:
                self._placed[key] = self._place_table(table) if table else self._place_other(reference)
            places[reference] = self._placed[key]
        if not self._depth:
            self._transaction.access.reached.update(self.read)
        return places

    def _place_table(self, table: TableName) -> TablePath:
        stored = self.readable(table)
        return self._place_view(stored) if stored.view else self._place_rows(stored, str(stored.table))

    def _place_view(self, stored: TableVersion) -> TablePath:
        checked_masks(self._transaction, stored)
        if self._transaction.access.row_filtered(stored.table):
            problem = (
                f"config/policy.yaml has a row filter on the view {stored.table}. Put it on the table that it reads"
            )
            raise Refused(Status.PERMISSION_DENIED, problem, Code.MISPLACED_FILTER)
        if self._depth >= MAX_VIEW_DEPTH:
            raise BadSQL(f"The view {stored.table} reads itself, or lies more than {MAX_VIEW_DEPTH} views deep")
        columns, body = view_parts(stored)
        self.views.append(body)
        self._depth += 1
        governed = self.select(body, stored.table.parts[:2])
        self._depth -= 1
        return self._create_view(str(stored.table), governed.sql, columns=columns)

    def _place_rows(self, stored: TableVersion, name: str, since: str | None = None) -> TablePath:
        """With `since`, only the rows that were appended after that snapshot."""
        self.read[stored.table] = stored
        masks = checked_masks(self._transaction, stored)
        shown = row_filter(self._transaction.access, stored.table)
        rows, conditions = self._stored_rows(stored, name, since)
        if not masks and shown is None and not conditions:
            return rows
        if any(tag.mask == "hash_hmac" for _, tag in masks.values()):
            set_key_variables(self._transaction, self._key)
        replaced = [
            f"{mask_sql(column, kind, masks[fold(column)][1])} AS {quote(column)}"
            for column, kind in stored.columns.items()
            if fold(column) in masks
        ]
        if shown:
            conditions.append(f"({shown.sql})")
            self._transaction.withhold_errors |= shown.can_fail
        source = source_of(stored.table)  # whose filter may put its own name before a column
        alias = (
            f"AS {quote(source.table)}" if source and source in self._transaction.access.policy.filtered_tables else ""
        )
        if isinstance(stored, PinnedTable):
            alias = f"AS {quote(stored.table.table)}"
        sql = f"SELECT * FROM {'.'.join(map(quote, rows))} {alias} WHERE {' AND '.join(conditions) or 'true'}"
        if replaced:
            sql = f"SELECT * REPLACE ({', '.join(replaced)}) FROM ({sql})"
        # SECURE keeps the caller's expressions from running, and failing, on rows that the filter drops.
        return self._create_view(name, sql, secure=shown is not None)

    def _stored_rows(self, stored: TableVersion, name: str, since: str | None) -> tuple[TablePath, list[str]]:
        """Where the rows are, with no mask or filter, and the condition that picks those appended since a snapshot."""
        if isinstance(stored, PinnedTable):
            files = None if since is None else stored.files_appended_since(since)
            if since is None or files is not None:
                return ("temp", "main", self._transaction.lakes.view_of(stored, name, files)), []
        elif since is None:
            return stored.table.parts, []
        elif (first := self._transaction.first_appended_row(stored, since)) is not None:
            # A split's union has no rowid, and never grows.
            return stored.table.parts, ["false" if first == NO_ROW else f"rowid >= {first}"]
        problem = f"{stored.table} is not known to have only grown since that snapshot. Read the whole table"
        raise Refused(Status.FAILED_PRECONDITION, problem)

    def _place_other(self, reference: Reference) -> TablePath:
        name, *arguments = reference.path
        label = f"{name}({', '.join(map(repr, arguments))})"
        rows: pa.Table | SharedTable
        if reference.kind == "listing":
            rows = listing(reference.path, self._transaction.visible_tables(), self._listed_columns)
        elif name == _APPENDED:
            return self._place_appended(reference, label)
        elif name not in self._system_tables:
            hint = did_you_mean(name, [*self._system_tables, _APPENDED])
            raise Refused(Status.NOT_FOUND, f"There is no table function {name}.{hint}")
        elif arguments:
            raise BadSQL(f"{name}() takes no argument")
        else:
            rows = self._system_tables[name](self._transaction.access)
        if isinstance(rows, SharedTable):
            behind = f"{label}.shared"  # no statement can name it: it has a dot, and is in no catalog
            try:
                self._transaction.cursor.register(behind, rows.rows(self._transaction))
            except ConfigError as error:  # as a refusal, which a listing passes over
                raise Refused(Status.FAILED_PRECONDITION, str(error)) from None
            return self._create_view(label, f"SELECT {rows.columns} FROM temp.main.{quote(behind)}")
        self._transaction.cursor.register(label, rows)
        return "temp", "main", label

    def _place_appended(self, reference: Reference, label: str) -> TablePath:
        table = reference.table()
        if table is None or len(reference.path) != 3:
            raise BadSQL(f"Write {_APPENDED}('catalog.schema.table', 'snapshot id')")
        return self._place_rows(self.readable(table), label, reference.path[2])

    def _listed_columns(self, table: TableName) -> dict[str, str]:
        """The columns to list for a table or a view. There are none if the caller cannot query it."""
        try:
            with self._transaction.refusals():
                stored = self.readable(table)
                if not stored.view:
                    return self.columns(stored)
                governor = Governor(self._transaction, self._system_tables, self._key)
                return {row[0]: row[1] for row in self._transaction.run(governor.select(f"DESCRIBE {table.sql}").sql)}
        except Refused:
            self._transaction.check_interrupt()
            return {}

    def _create_view(self, name: str, sql: str, *, columns: str = "", secure: bool = False) -> TablePath:
        self._transaction.run(f"CREATE OR REPLACE TEMP {'SECURE ' * secure}VIEW {quote(name)} {columns} AS {sql}")
        return "temp", "main", name


class Unmasked(Governor):
    """Rewrites a statement with no mask or filter, to see which columns it reads. Plan its SQL, and never run it."""

    def select_as_run(self, sql: str) -> Governed:
        """For a query that the caller has just run or described. Each PIVOT has the columns that it had then."""
        if not parse_select(sql).has_open_pivot:
            return self.select(sql)
        rewrite, found = Rewrite(sql), iter(self._transaction.pivot_values[sql])
        rewrite.place(self._places(rewrite.select, _HOME))
        rewrite.fill_pivots(lambda _: next(found))
        return Governed(rewrite.sql(), rewrite.select.parameters)

    def _rewritten(self, rewrite: Rewrite, places: dict[Reference, TablePath]) -> Governed:
        """A PIVOT with no IN list keeps its one stand-in value, so that no row is read."""
        rewrite.place(places)
        return Governed(rewrite.sql(), rewrite.select.parameters)

    def _place_rows(self, stored: TableVersion, name: str, since: str | None = None) -> TablePath:
        if isinstance(stored, PinnedTable):
            return "temp", "main", self._transaction.lakes.stand_in(stored)
        return stored.table.parts

    def _create_view(self, name: str, sql: str, *, columns: str = "", secure: bool = False) -> TablePath:
        return super()._create_view(f"{name}.unmasked", sql, columns=columns)


def _in_place(places: dict[Reference, TablePath]) -> bool:
    """Whether the statement can run as it was written."""
    return all(
        reference.kind == "table" and tuple(map(fold, reference.path)) == tuple(map(fold, place))
        for reference, place in places.items()
    )


@lru_cache(maxsize=64)
def _rewrite_select(sql: str, places: tuple[tuple[Reference, TablePath], ...]) -> str:
    rewrite = Rewrite(sql)
    rewrite.place(dict(places))
    return rewrite.sql()
