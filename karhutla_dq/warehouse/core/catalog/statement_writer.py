"""Runs one statement, build or ingest inside an open write transaction, and notes what it changed."""

from collections.abc import Callable
from functools import partial
from typing import cast

import pyarrow as pa

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.flight.messages import IngestMode
from karhutla_dq.protocol.origins import AdHocKind, LoadClaim
from karhutla_dq.sql.select import BadSQL, ForbiddenSQL, parse_select
from karhutla_dq.sql.tokens import find, join
from karhutla_dq.warehouse.core.access import permits
from karhutla_dq.warehouse.core.access.governor import Governed, Governor, Unmasked
from karhutla_dq.warehouse.core.access.rewrite import Rewrite
from karhutla_dq.warehouse.core.catalog.alterations import keeps_every_value
from karhutla_dq.warehouse.core.catalog.changes import Changes
from karhutla_dq.warehouse.core.catalog.reach import reach_of
from karhutla_dq.warehouse.core.catalog.received_tags import ReceivedTags, by_column
from karhutla_dq.warehouse.core.catalog.rounding import refuse_rounding
from karhutla_dq.warehouse.core.catalog.statements import Words, WriteStatement, merge_parts, read_script
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion, view_id, without_masks

_INCOMING = "karhutla_incoming"
_INCOMING_ROWS = f"SELECT * FROM temp.main.{_INCOMING}"


class _Stream:
    """A reader as a bare Arrow stream. DuckDB scans a reader through pyarrow.dataset, which reads far ahead."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.schema = reader.schema
        self.__arrow_c_stream__ = reader.__arrow_c_stream__


class StatementWriter:
    """Each statement needs a new one. Its methods give the number of rows written."""

    def __init__(
        self,
        transaction: Transaction,
        changes: Changes,
        new_governor: Callable[[], Governor],
        new_unmasked: Callable[[], Unmasked],
    ) -> None:
        self._transaction, self._changes = transaction, changes
        self._new_governor, self._new_unmasked = new_governor, new_unmasked
        self._governor = new_governor()
        self._received = ReceivedTags(transaction, changes, self._governor, new_governor, new_unmasked)
        changes.inputs = self._governor.read

    def apply(self, statement: WriteStatement, parameters: pa.Table | None) -> int:
        transaction = self._transaction
        if statement.kind == "SCHEMA":
            if (
                statement.verb == "create"
                or not statement.is_optional
                or transaction.catalogs.exists(statement.scope[0])
            ):
                transaction.run(statement.sql())
            return 0
        required = statement.verb != "create" and not statement.is_optional
        stored = _existing(transaction, statement.target, statement.kind, required=required)
        has_query = statement.verb == "create" and find(statement.tail, "as") < len(statement.tail)
        defines_columns = statement.verb in ("create", "alter") and not has_query
        transaction.refuse_stored_code(join(statement.tail), defines_columns=defines_columns)
        if statement.verb == "create":
            if stored and statement.is_optional:
                return 0
            if stored and "or replace" not in statement.head:
                raise _already_exists(stored)
            return self._create_view(statement) if statement.kind == "VIEW" else self._create(statement, parameters)
        if stored is None:
            return 0
        if statement.verb == "drop":
            transaction.run(statement.sql())
            self._changes.dropped(stored)
            return 0
        if statement.verb == "alter":
            self._alter(statement, stored)
            return 0
        return self._change_rows(statement, stored, parameters)

    def build(self, statement: WriteStatement, sql: str) -> int:
        """Runs the CREATE statement of a table's `sql` from config/tables.yaml, as its declared load."""
        table = statement.target
        _existing(self._transaction, table, "TABLE", required=False)
        self._transaction.refuse_stored_code(sql)
        if table in (reach := reach_of(sql, self._transaction.find)).tables:
            raise ConfigError(f"config/tables.yaml: {table} is derived from itself")
        rows = self._create(statement, None, declared_sql=sql)
        resolved = self._new_unmasked().select_as_run(join(statement.tail[find(statement.tail, "as") + 1 :]))
        refuse_rounding(self._transaction, f"The SQL of {table}", reach, lambda: resolved.sql)
        return rows

    def ingest(
        self,
        table: TableName,
        reader: pa.RecordBatchReader,
        mode: IngestMode,
        replacing: str | None,
        claim: LoadClaim | None,
    ) -> int:
        transaction = self._transaction
        names = [fold(name) for name in reader.schema.names]
        stored = ingest_target(transaction, table, mode)
        if stored and mode != "replace" and replacing is not None:
            if claim and claim.day:
                self._changes.origins.before_day(stored)
            self._delete_replaced(stored, reader.schema, replacing)
        transaction.cursor.register(_INCOMING, _Stream(reader))
        if stored and mode != "replace":
            permits.require_no_hidden_constraint(transaction, stored)
            [(rows,)] = transaction.run(f"INSERT INTO {table.sql} BY NAME {_INCOMING_ROWS}")
            self._changes.origins.ingested(stored.table, rows, claim, whole=False, by_day=replacing is not None)
            self._changes.appended(stored, rows, {})
        else:
            [(rows,)] = transaction.run(f"CREATE OR REPLACE TABLE {table.sql} AS {_INCOMING_ROWS}")
            # Where the new values came from is not known, so a column keeps the tags that it had.
            carried = stored.carried if stored else {}
            kept = {name: without_masks(held) for name, held in carried.items() if name in names}
            self._changes.origins.forget(table)
            self._changes.origins.ingested(table, rows, claim, whole=True, by_day=stored is None)
            self._changes.created(table, kept)
        return int(rows)

    def _delete_replaced(self, stored: TableVersion, incoming: pa.Schema, condition: str) -> None:
        """Deletes the rows that meet the condition, if the new rows have all the table's columns in its types.

        Otherwise the INSERT that follows would round 1.5 to fit, or fill a missing column with NULL.
        """
        transaction = self._transaction
        transaction.access.require_read(stored.table)
        transaction.cursor.register(_INCOMING, _Stream(pa.RecordBatchReader.from_batches(incoming, [])))
        offered = {fold(name): kind for name, kind, *_ in transaction.run(f"DESCRIBE {_INCOMING_ROWS}")}
        for name, kind in stored.columns.items():
            if offered.get(fold(name)) != ("VARCHAR" if kind.startswith("ENUM(") else kind):
                reason = f"The new rows of {stored.table} lack {name}, or have it in another type"
                raise Refused(Status.FAILED_PRECONDITION, f"{reason}. If it is masked, let the writer unmask it")
        delete, *others = read_script(f"DELETE FROM {stored.table.sql} WHERE ({condition}\n)")
        if others:
            raise ForbiddenSQL("The rows to replace are chosen by one condition")
        self._change_rows(delete, stored, None, only_if_any=True)

    def _create(self, statement: WriteStatement, parameters: pa.Table | None, declared_sql: str | None = None) -> int:
        transaction = self._transaction
        body, target, origins = find(statement.tail, "as") + 1, statement.target, self._changes.origins
        if body > len(statement.tail):
            transaction.run(statement.sql())
            origins.forget(target)
            self._changes.created(target, {})
            return 0
        sql = join(statement.tail[body:])
        query = self._governor.select(sql)
        if declared_sql:
            permits.require_every_row(transaction, target, self._governor.read)
        masked = self._received.masks(
            sql, lambda governor: governor.select(sql), parameters, building=target if declared_sql else None
        )
        received = self._received.tags(query, parameters)
        rows = self._run_each(
            Governed(statement.sql(f"{join(statement.tail[:body])} {query.sql}"), query.parameters), parameters
        )
        read, result = self._governor.read, transaction.cursor.sql(f"FROM {target.sql}")
        if declared_sql:
            reach = reach_of(declared_sql, transaction.find)
            views = {view: view_id(definition) for view, definition in reach.views.items()}
            facts = {"sql": declared_sql, "views": views, "reads_system_table": bool(reach.system_tables)}
            origins.loaded([target], read, kind="sql", rows=rows, **facts)
        else:
            if target not in read:
                origins.forget(target)
            is_empty = not rows and not read
            origins.written(target, "create", rows, read, changes_nothing=is_empty)
        self._changes.created(target, by_column(result.columns, received, masked))
        return rows

    def _create_view(self, statement: WriteStatement) -> int:
        transaction = self._transaction
        body = find(statement.tail, "as") + 1
        rewrite = Rewrite(join(statement.tail[body:]))
        select = rewrite.select
        if select.has_open_pivot or select.parameters or any(source.kind != "table" for source in select.references):
            raise BadSQL("A view can read tables and views, with no parameter, and a PIVOT in it needs an IN list")
        # Bound as the caller first, so that no error speaks of what the caller may not read.
        transaction.run(f"DESCRIBE {self._new_governor().select(select.sql).sql}")
        rewrite.place({source: table.parts for source in select.references if (table := source.table())})
        # DuckDB knows nothing of built-in views or lakes. The query has just been bound, so it need not be again.
        reach = reach_of(select.sql, transaction.find)
        reads_built_in = reach.views.keys() & transaction.catalogs.built_in_views.keys()
        unbound = "WITH (defer_binding)" if reads_built_in or any(map(transaction.lakes.has, reach.tables)) else ""
        transaction.run(statement.sql(f"{join(statement.tail[: body - 1])} {unbound} AS {rewrite.sql()}"))
        self._changes.created(statement.target, {})
        self._new_governor().select(f"FROM {statement.target.sql}")  # refuses one that now reads itself
        return 0

    def _change_rows(
        self, statement: WriteStatement, stored: TableVersion, parameters: pa.Table | None, *, only_if_any: bool = False
    ) -> int:
        is_append = False
        if statement.verb == "merge":
            permits.require_unmasked(self._transaction, stored, "MERGE into")
            governed = _governed_change(statement, self._governor)
        else:
            rewrite = Rewrite(statement.sql(), is_write=True)
            if rewrite.write is None or rewrite.target != list(statement.target.parts):
                raise ForbiddenSQL("The table that this statement changes is not certain")
            is_append = permits.require_row_change(self._transaction, stored, rewrite)
            governed = self._governor.write(rewrite)
            if is_append and parameters is not None and (bulk := _bulk_insert(statement, parameters.num_columns)):
                self._transaction.cursor.register(_INCOMING, _Stream(_numbered(parameters).to_reader()))
                governed, parameters = Governed(bulk), None
        target = None if is_append else stored
        masked = self._received.masks(statement.sql(), partial(_governed_change, statement), parameters, target)
        tags = [] if statement.verb in ("delete", "truncate") else [self._received.tags(governed, parameters, target)]
        received = by_column(stored.columns, masked, *tags)
        rows = self._run_each(governed, parameters)
        if not only_if_any:  # An ingest records its own origin.
            kind = cast(AdHocKind, statement.verb)
            self._changes.origins.written(stored.table, kind, rows, self._governor.read, changes_nothing=not rows)
        if is_append:
            self._changes.appended(stored, rows, received)
        elif rows or not only_if_any:  # so that a new day, which replaces nothing, stays a pure append
            self._changes.rewritten(stored, received)
        return rows

    def _alter(self, statement: WriteStatement, stored: TableVersion) -> None:
        transaction = self._transaction
        permits.require_unmasked(transaction, stored, "ALTER")
        if statement.renamed and transaction.find(statement.renamed) and statement.renamed != stored.table:
            raise _already_exists(transaction.require(statement.renamed))
        received, words = {}, Words(statement.tail)
        using = find(statement.tail, "using") + 1
        if words.take("alter column", "alter") and using < len(statement.tail):
            query = f"SELECT ({join(statement.tail[using:])}) FROM {stored.table.sql}"
            if parse_select(query).tables != {stored.table}:
                raise ForbiddenSQL("USING can read only the table's own columns")
            masked = self._received.masks(query, lambda _: Governed(query), None, stored)
            received[fold(words.path()[0])] = self._received.tags(Governed(query), None, stored)(0) | masked(0)
        if statement.renamed:
            self._changes.origins.renaming(stored, statement.renamed)
        elif not keeps_every_value(transaction, statement, stored):
            self._changes.origins.written(stored.table, "alter", None, ())
        transaction.run(statement.sql())
        self._changes.altered(stored, statement.renamed, received)

    def _run_each(self, governed: Governed, parameters: pa.Table | None) -> int:
        runs = [None] if parameters is None else governed.values(parameters)
        return sum(count for values in runs for (count,) in self._transaction.run(governed.sql, values))


def ingest_target(transaction: Transaction, table: TableName, mode: IngestMode) -> TableVersion | None:
    """The table as it is, if it exists. Refuses if the mode does not allow that."""
    stored = _existing(transaction, table, "TABLE", required=mode == "append")
    if stored and mode == "create":
        raise _already_exists(stored)
    return stored


def _existing(transaction: Transaction, table: TableName, kind: str, *, required: bool) -> TableVersion | None:
    stored = transaction.require(table) if required else transaction.find(table)
    if stored and bool(stored.view) != (kind == "VIEW"):
        raise BadSQL(f"{stored.table} is a {'view' if stored.view else 'table'}, not a {kind.lower()}")
    return stored


def _governed_change(statement: WriteStatement, governor: Governor) -> Governed:
    """An INSERT, UPDATE, DELETE or MERGE, with what it reads governed."""
    if statement.verb != "merge":
        return governor.write(Rewrite(statement.sql(), is_write=True))
    before, source, after = merge_parts(statement)
    prefix = "SELECT * FROM "
    return Governed(statement.sql(f"{before} {governor.select(prefix + source).sql.removeprefix(prefix)} {after}"))


def _bulk_insert(statement: WriteStatement, width: int) -> str | None:
    """`INSERT ... VALUES (?, ?)`, as `executemany` sends it, made into one statement over all the rows."""
    values = find(statement.tail, "values")
    written = "".join(token.word for token in statement.tail[values + 1 :])
    plain = (",".join("?" * width), ",".join(f"${number + 1}" for number in range(width)))
    if statement.head == "insert into" and written in (f"({form})" for form in plain):
        return statement.sql(f"{join(statement.tail[:values])} {_INCOMING_ROWS}")
    return None


def _numbered(parameters: pa.Table) -> pa.Table:
    return parameters.rename_columns([f"p{number}" for number in range(parameters.num_columns)])


def _already_exists(stored: TableVersion) -> Refused:
    return Refused(Status.ALREADY_EXISTS, f"{stored.table} already exists. Replace it, append to it, or drop it first")
