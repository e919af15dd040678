"""Writes as the caller. Each call is one transaction, which also gives every table that it changes a new version."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import pyarrow as pa

from karhutla_dq.errors import ConfigError, DataError, Refused, Status
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.protocol.flight.messages import IngestMode
from karhutla_dq.protocol.origins import AdHocKind, LoadClaim
from karhutla_dq.sql.select import BadSQL, ForbiddenSQL, parse_select
from karhutla_dq.sql.tokens import find, join
from karhutla_dq.warehouse.core.access import permits
from karhutla_dq.warehouse.core.access.governor import Governed, Governor, SystemTables, Unmasked
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.access.masked_use import MaskedColumns, Misuse
from karhutla_dq.warehouse.core.access.masks import masks_of, tag_sources_of, tags_in
from karhutla_dq.warehouse.core.access.rewrite import Rewrite
from karhutla_dq.warehouse.core.access.tag_flow import tag_sources_written, with_values
from karhutla_dq.warehouse.core.catalog import origin_log
from karhutla_dq.warehouse.core.catalog.alterations import keeps_every_value
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs
from karhutla_dq.warehouse.core.catalog.changes import Change, Changes
from karhutla_dq.warehouse.core.catalog.derivation import Derivation
from karhutla_dq.warehouse.core.catalog.reach import Reach, reach_of
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.rounding import refuse_rounding
from karhutla_dq.warehouse.core.catalog.statements import Statement, Words, merge_parts, read_script
from karhutla_dq.warehouse.core.catalog.tagged import materialize_union, split_containing
from karhutla_dq.warehouse.core.catalog.transaction import Transaction, refusing
from karhutla_dq.warehouse.core.catalog.versions import (
    CarriedTags,
    TableVersion,
    TagSources,
    masked_among,
    view_id,
    without_masks,
)

_INCOMING = "karhutla_incoming"
_INCOMING_ROWS = f"SELECT * FROM temp.main.{_INCOMING}"


@dataclass(frozen=True)
class Written:
    table: TableName | None
    """The last statement's target. None for a schema."""
    rows: int
    writes: tuple[Change, ...]

    @property
    def tables(self) -> frozenset[TableName]:
        """Every table and view that changed."""
        return frozenset(write.table for write in self.writes)

    @property
    def read(self) -> frozenset[TableName]:
        return frozenset(table for write in self.writes for table in write.inputs)


class _Stream:
    """A reader as a bare Arrow stream. DuckDB scans a reader through pyarrow.dataset, which reads far ahead."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.schema = reader.schema
        self.__arrow_c_stream__ = reader.__arrow_c_stream__


class Writing(Transaction):
    def __init__(
        self,
        catalogs: Catalogs,
        access: Access,
        system_tables: SystemTables,
        key: bytes,
        reading: Callable[[], AbstractContextManager[Reading]],
    ) -> None:
        """`reading` opens a transaction that also reaches the catalogs on other engines."""
        super().__init__(catalogs, access)
        self._reading = reading
        self._new_governor = partial(Governor, self, system_tables, key)
        self._unmasked = partial(Unmasked, self, system_tables, key)
        self._governor = self._new_governor()
        self._changes = Changes(self)
        self._targets: set[TableName] | None = None
        """What the open transaction may write. None while none is open."""
        self._others: dict[TableName, TableVersion | None] = {}

    def _find_logged(self, table: TableName) -> TableVersion | None:
        """A transaction sees one version throughout of each table that it does not write."""
        if self._targets is None or table in self._targets:
            return super()._find_logged(table)
        if table not in self._others:
            self._others[table] = super()._find_logged(table)
        return self._others[table]

    @property
    def writes(self) -> tuple[Change, ...]:
        """What the latest transaction changed."""
        return tuple(self._changes.writes)

    @refusing
    def execute(self, sql: str, parameters: pa.Table | None = None) -> Written:
        """Runs one statement, once for each row of parameters, or a script of several."""
        self.access.require_writer()
        statements = read_script(sql)
        if parameters is not None and not parameters.num_columns:
            parameters = None
        if parameters is not None and len(statements) > 1:
            raise BadSQL("Parameters go with one statement, not with a script")
        rows = 0
        with self._atomically(statements):
            for statement in statements:
                self._start_statement()
                rows += self._apply(statement, parameters)
        last = statements[-1]
        target = None if last.kind == "SCHEMA" else last.renamed or last.target
        return Written(target, rows, self.writes)

    @refusing
    def build(self, table: TableName) -> Written:
        """Replaces the table by its `sql` in config/tables.yaml. If that fails, the table is `incomplete`."""
        config = self.access.project.tables.get(table)
        if not (config and config.sql):
            raise ConfigError(f"config/tables.yaml gives {table} no `sql`, so it cannot be built")
        permits.require_target(self, _ingest_statement(table, "replace"))
        try:
            parse_select(config.sql)  # so that it is one query, and cannot end the statement that it goes into
            [statement] = read_script(f"CREATE OR REPLACE TABLE {table.sql} AS\n{config.sql}")
            with self._atomically([statement]):
                self._start_statement()
                self._existing(table, "TABLE", required=False)
                self.refuse_stored_code(config.sql)
                if table in (reach := reach_of(config.sql, self.find)).tables:
                    raise ConfigError(f"config/tables.yaml: {table} is derived from itself")
                rows = self._create(statement, None, declared_sql=config.sql)
                resolved = self._unmasked().select_as_run(join(statement.tail[find(statement.tail, "as") + 1 :]))
                refuse_rounding(self, f"The SQL of {table}", reach, lambda: resolved.sql)
        except Exception:
            with suppress(Refused):  # The first error says more.
                self.begin_load(table, ())
            raise
        return Written(table, rows, self.writes)

    @refusing
    def begin_load(self, table: TableName, days: Sequence[str]) -> None:
        """Marks these days, or else the whole table, as not loaded, until a declared load of them succeeds."""
        with self._atomically([_ingest_statement(table, "replace")], is_derived=True):
            origin_log.begin_loads(self.cursor, table, days or [origin_log.WHOLE_TABLE])

    def state(self, name: TableName) -> str | None:
        if name.key[0] not in self.access.project.sources:
            return super().state(name)
        with self._reading() as reading:
            return reading.state(name)

    def reach_of_table(self, name: TableName) -> Reach:
        if name.key[0] not in self.access.project.sources:
            return super().reach_of_table(name)
        with self._reading() as reading:
            return reading.reach_of_table(name)

    @refusing
    def ingest(
        self,
        table: TableName,
        reader: pa.RecordBatchReader,
        mode: IngestMode,
        replacing: str | None = None,
        claim: LoadClaim | None = None,
    ) -> Written:
        """Writes the rows. An append matches columns by name, and first deletes the rows that meet `replacing`."""
        names = [fold(name) for name in reader.schema.names]
        if not names or "" in names or len(set(names)) < len(names):
            raise BadSQL("The rows to ingest need at least one column, and a different name for each")
        with self._atomically([_ingest_statement(table, mode)]):
            self._start_statement()
            stored = self._ingest_target(table, mode)
            if stored and mode != "replace" and replacing is not None:
                if claim and claim.day:
                    self._changes.origins.before_day(stored)
                self._delete_replaced(stored, reader.schema, replacing)
            self.cursor.register(_INCOMING, _Stream(reader))
            if stored and mode != "replace":
                permits.require_no_hidden_constraint(self, stored)
                [(rows,)] = self.run(f"INSERT INTO {table.sql} BY NAME {_INCOMING_ROWS}")
                self._changes.origins.ingested(stored.table, rows, claim, whole=False, by_day=replacing is not None)
                self._changes.appended(stored, rows, {})
            else:
                [(rows,)] = self.run(f"CREATE OR REPLACE TABLE {table.sql} AS {_INCOMING_ROWS}")
                # Where the new values came from is not known, so a column keeps the tags that it had.
                carried = stored.carried if stored else {}
                kept = {name: without_masks(held) for name, held in carried.items() if name in names}
                self._changes.origins.forget(table)
                self._changes.origins.ingested(table, rows, claim, whole=True, by_day=stored is None)
                self._changes.created(table, kept)
        return Written(table, rows, self.writes)

    @refusing
    def ingest_when_complete(
        self,
        table: TableName,
        reader: pa.RecordBatchReader,
        mode: IngestMode,
        replacing: str | None = None,
        claim: LoadClaim | None = None,
    ) -> Written:
        """Like `ingest`, but saves all the rows to disk first, so that a stalled client blocks no other writer."""
        permits.require_target(self, _ingest_statement(table, mode))
        self._ingest_target(table, mode)
        with self.catalogs.spool() as spool:
            with pa.ipc.new_stream(spool, reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
            spool.seek(0)
            return self.ingest(table, pa.ipc.open_stream(spool), mode, replacing, claim)

    @contextmanager
    def deriving(self, source: TableName, targets: Sequence[TableName], purpose: str) -> Iterator[Derivation]:
        """One transaction, in which the warehouse's own SQL replaces `targets` by rows of `source`.

        The block runs that SQL with `run`. When it ends, the targets' versions, fingerprints, tags and inputs are
        recorded. If it raises, nothing changes. `purpose` is the subject of a refusal, as in "The split".
        """
        self.require_read(source)
        statements = [_ingest_statement(table, "replace") for table in targets]
        with self.refusals(), self._atomically(statements, is_derived=True):
            derivation = Derivation(self, self._new_governor, source, purpose)
            yield derivation
            derivation.record(self._changes, targets)

    def _delete_replaced(self, stored: TableVersion, incoming: pa.Schema, condition: str) -> None:
        """Deletes the rows that meet the condition, if the new rows have all the table's columns in its types.

        Otherwise the INSERT that follows would round 1.5 to fit, or fill a missing column with NULL.
        """
        self.access.require_read(stored.table)
        self.cursor.register(_INCOMING, _Stream(pa.RecordBatchReader.from_batches(incoming, [])))
        offered = {fold(name): kind for name, kind, *_ in self.run(f"DESCRIBE {_INCOMING_ROWS}")}
        for name, kind in stored.columns.items():
            if offered.get(fold(name)) != ("VARCHAR" if kind.startswith("ENUM(") else kind):
                reason = f"The new rows of {stored.table} lack {name}, or have it in another type"
                raise Refused(Status.FAILED_PRECONDITION, f"{reason}. If it is masked, let the writer unmask it")
        delete, *others = read_script(f"DELETE FROM {stored.table.sql} WHERE ({condition}\n)")
        if others:
            raise ForbiddenSQL("The rows to replace are chosen by one condition")
        self._change_rows(delete, stored, None, only_if_any=True)

    def _ingest_target(self, table: TableName, mode: IngestMode) -> TableVersion | None:
        stored = self._existing(table, "TABLE", required=mode == "append")
        if stored and mode == "create":
            raise _already_exists(stored)
        return stored

    def _start_statement(self) -> None:
        self._governor = self._new_governor()
        self._changes.inputs = self._governor.read

    @contextmanager
    def _atomically(self, statements: list[Statement], *, is_derived: bool = False) -> Iterator[None]:
        """One transaction for these statements, with their targets checked and locked. An error rolls it back."""
        for statement in statements:
            permits.require_target(self, statement)
        schemas = self._new_schemas(statements)
        self.changed, self._changes = set(), Changes(self)
        targets = {table for statement in statements for table in (statement.target, statement.renamed) if table}
        self.wrote_to |= {table.key[0] for table in targets} & self.catalogs.attached
        splits = set(filter(None, map(split_containing, targets)))
        with ExitStack() as held:
            # In one order for all writers, so that two scripts cannot wait for each other.
            for table in sorted({*schemas, *targets, *(parts.tagged for parts in splits)}):
                lock = self.catalogs.table_lock(table)
                while not lock.acquire(timeout=0.05):
                    self.check_interrupt()
                held.callback(lock.release)
            self.run("BEGIN")
            self._targets, self._others = targets, {}
            try:
                for schema in schemas:
                    self.run(f"CREATE SCHEMA IF NOT EXISTS {quote(schema.catalog)}.{quote(schema.schema)}")
                for parts in splits:
                    if not is_derived or not targets.issuperset(parts):
                        materialize_union(self, parts)
                yield
                self._changes.finish()
                self.check_interrupt()
            except BaseException:
                # Closing rolls back, and an interrupt cannot stop it as it could a ROLLBACK.
                failed, self.cursor = self.cursor, self.catalogs.cursor()
                failed.close()
                self.lakes.forget_views()
                raise
            finally:
                self._targets = None
            self.run("COMMIT")

    def _new_schemas(self, statements: list[Statement]) -> list[TableName]:
        """Creates the catalogs that new tables need, and returns the schemas that the transaction must create."""
        named = {statement.scope for statement in statements if statement.kind == "SCHEMA"}
        targets = [statement.target for statement in statements if statement.verb == "create"]
        for target in targets:
            self.catalogs.create(target.key[0])
        schemas = {TableName(*target.parts[:2], "") for target in targets if target.key[:2] not in named}
        return [schema for schema in schemas if not self.catalogs.has_schema(*schema.key[:2])]

    def _existing(self, table: TableName, kind: str, *, required: bool) -> TableVersion | None:
        stored = self.require(table) if required else self.find(table)
        if stored and bool(stored.view) != (kind == "VIEW"):
            raise BadSQL(f"{stored.table} is a {'view' if stored.view else 'table'}, not a {kind.lower()}")
        return stored

    def _apply(self, statement: Statement, parameters: pa.Table | None) -> int:
        if statement.kind == "SCHEMA":
            if statement.verb == "create" or not statement.is_optional or self.catalogs.exists(statement.scope[0]):
                self.run(statement.sql())
            return 0
        required = statement.verb != "create" and not statement.is_optional
        stored = self._existing(statement.target, statement.kind, required=required)
        has_query = statement.verb == "create" and find(statement.tail, "as") < len(statement.tail)
        defines_columns = statement.verb in ("create", "alter") and not has_query
        self.refuse_stored_code(join(statement.tail), defines_columns=defines_columns)
        if statement.verb == "create":
            if stored and statement.is_optional:
                return 0
            if stored and "or replace" not in statement.head:
                raise _already_exists(stored)
            return self._create_view(statement) if statement.kind == "VIEW" else self._create(statement, parameters)
        if stored is None:
            return 0
        if statement.verb == "drop":
            self.run(statement.sql())
            self._changes.dropped(stored)
            return 0
        if statement.verb == "alter":
            self._alter(statement, stored)
            return 0
        return self._change_rows(statement, stored, parameters)

    def _create(self, statement: Statement, parameters: pa.Table | None, declared_sql: str | None = None) -> int:
        body, target, origins = find(statement.tail, "as") + 1, statement.target, self._changes.origins
        if body > len(statement.tail):
            self.run(statement.sql())
            origins.forget(target)
            self._changes.created(target, {})
            return 0
        sql = join(statement.tail[body:])
        query = self._governor.select(sql)
        if declared_sql:
            permits.require_every_row(self, target, self._governor.read)
        masked = self._received_masks(
            sql, lambda governor: governor.select(sql), parameters, building=target if declared_sql else None
        )
        received = self._received_tags(query, parameters)
        rows = self._run_each(
            Governed(statement.sql(f"{join(statement.tail[:body])} {query.sql}"), query.parameters), parameters
        )
        read, result = self._governor.read, self.cursor.sql(f"FROM {target.sql}")
        if declared_sql:
            reach = reach_of(declared_sql, self.find)
            views = {view: view_id(definition) for view, definition in reach.views.items()}
            facts = {"sql": declared_sql, "views": views, "reads_system_table": bool(reach.system_tables)}
            origins.loaded([target], read, kind="sql", rows=rows, **facts)
        else:
            if target not in read:
                origins.forget(target)
            is_empty = not rows and not read
            origins.written(target, "create", rows, read, changes_nothing=is_empty)
        self._changes.created(target, _by_name(result.columns, received, masked))
        return rows

    def _create_view(self, statement: Statement) -> int:
        body = find(statement.tail, "as") + 1
        rewrite = Rewrite(join(statement.tail[body:]))
        select = rewrite.select
        if select.has_open_pivot or select.parameters or any(source.kind != "table" for source in select.references):
            raise BadSQL("A view can read tables and views, with no parameter, and a PIVOT in it needs an IN list")
        # Bound as the caller first, so that no error speaks of what the caller may not read.
        self.run(f"DESCRIBE {self._new_governor().select(select.sql).sql}")
        rewrite.place({source: table.parts for source in select.references if (table := source.table())})
        # DuckDB knows nothing of built-in views or lakes. The query has just been bound, so it need not be again.
        reach = reach_of(select.sql, self.find)
        reads_built_in = reach.views.keys() & self.catalogs.built_in_views.keys()
        unbound = "WITH (defer_binding)" if reads_built_in or any(map(self.lakes.has, reach.tables)) else ""
        self.run(statement.sql(f"{join(statement.tail[: body - 1])} {unbound} AS {rewrite.sql()}"))
        self._changes.created(statement.target, {})
        self._new_governor().select(f"FROM {statement.target.sql}")  # refuses one that now reads itself
        return 0

    def _change_rows(
        self, statement: Statement, stored: TableVersion, parameters: pa.Table | None, *, only_if_any: bool = False
    ) -> int:
        is_append = False
        if statement.verb == "merge":
            permits.require_unmasked(self, stored, "MERGE into")
            governed = _governed_change(statement, self._governor)
        else:
            rewrite = Rewrite(statement.sql(), is_write=True)
            if rewrite.write is None or rewrite.target != list(statement.target.parts):
                raise ForbiddenSQL("The table that this statement changes is not certain")
            is_append = permits.require_row_change(self, stored, rewrite)
            governed = self._governor.write(rewrite)
            if is_append and parameters is not None and (bulk := _bulk_insert(statement, parameters.num_columns)):
                self.cursor.register(_INCOMING, _Stream(_numbered(parameters).to_reader()))
                governed, parameters = Governed(bulk), None
        target = None if is_append else stored
        masked = self._received_masks(statement.sql(), partial(_governed_change, statement), parameters, target)
        tags = [] if statement.verb in ("delete", "truncate") else [self._received_tags(governed, parameters, target)]
        received = _by_name(stored.columns, masked, *tags)
        rows = self._run_each(governed, parameters)
        if not only_if_any:  # An ingest records its own origin.
            kind = cast(AdHocKind, statement.verb)
            self._changes.origins.written(stored.table, kind, rows, self._governor.read, changes_nothing=not rows)
        if is_append:
            self._changes.appended(stored, rows, received)
        elif rows or not only_if_any:  # so that a new day, which replaces nothing, stays a pure append
            self._changes.rewritten(stored, received)
        return rows

    def _alter(self, statement: Statement, stored: TableVersion) -> None:
        permits.require_unmasked(self, stored, "ALTER")
        if statement.renamed and self.find(statement.renamed) and statement.renamed != stored.table:
            raise _already_exists(self.require(statement.renamed))
        received, words = {}, Words(statement.tail)
        using = find(statement.tail, "using") + 1
        if words.take("alter column", "alter") and using < len(statement.tail):
            query = f"SELECT ({join(statement.tail[using:])}) FROM {stored.table.sql}"
            if parse_select(query).tables != {stored.table}:
                raise ForbiddenSQL("USING can read only the table's own columns")
            masked = self._received_masks(query, lambda _: Governed(query), None, stored)
            received[fold(words.path()[0])] = self._received_tags(Governed(query), None, stored)(0) | masked(0)
        if statement.renamed:
            self._changes.origins.renaming(stored, statement.renamed)
        elif not keeps_every_value(self, statement, stored):
            self._changes.origins.written(stored.table, "alter", None, ())
        self.run(statement.sql())
        self._changes.altered(stored, statement.renamed, received)

    def _received_masks(
        self,
        sql: str,
        govern: Callable[[Governor], Governed],
        parameters: pa.Table | None,
        target: TableVersion | None = None,
        building: TableName | None = None,
    ) -> Callable[[int], TagSources]:
        """The masked values that each written column receives, by its position.

        A misuse of one refuses the declared table that it is `building`. Ad-hoc SQL runs, and marks every column.
        """
        read = MaskedColumns.of(self, self.access, map(self._changes.current, self._governor.read.values()))
        if target and target.table not in read.by_table:  # A write meets its target's stored values.
            read = read.with_copies_in(self._changes.current(target))
        texts = [sql, *self._governor.views]
        try:
            written = read.follow(self, texts, lambda: with_values(self, govern(self._unmasked()), parameters))
        except Misuse as misuse:
            if building:
                if not misuse.followed:  # A mistake in the SQL says more.
                    self.run(f"DESCRIBE {govern(self._new_governor()).sql}")
                step = misuse.next_step(self.access.caller.identity, in_report=False)
                raise Refused(Status.PERMISSION_DENIED, f"The SQL of {building} {misuse.cause}. {step}") from None
            marks = frozenset({replace(misuse.value, copied=True, miscomputed=True)})
            return lambda _: marks
        return lambda place: frozenset(
            replace(each, copied=True) for each in masked_among(written.get(place, frozenset()))
        )

    def _received_tags(
        self, governed: Governed, parameters: pa.Table | None, target: TableVersion | None = None
    ) -> Callable[[int], TagSources]:
        """The tags that each written column receives, by its position. A value that is read masked brings none."""
        sources = {}
        for stored in map(self._changes.current, [*self._governor.read.values(), *filter(None, [target])]):
            masks = masks_of(self, stored)
            sources[stored.table] = [
                frozenset() if name in masks else without_masks(tag_sources_of(self, stored, name))
                for name in map(fold, stored.columns)
            ]
        everything: TagSources = frozenset().union(*(held for columns in sources.values() for held in columns))
        tags = ", ".join(sorted(tags_in(self.access, everything)))
        for query in self._governor.pivot_queries if tags else ():
            for tag in sorted(tags_in(self.access, (tag_sources_written(self, query, sources) or [everything])[0])):
                raise ForbiddenSQL(f"This PIVOT would turn values tagged {tag} into column names, which no mask hides")
        try:
            written = tag_sources_written(self, with_values(self, governed, parameters), sources) if everything else {}
        except DataError:
            if tags:
                raise
            written = None  # if the mistake is the statement's own, running it will say so
        if written is None and tags:
            raise ForbiddenSQL(
                f"This statement reads values tagged {tags}, and which columns receive them is not certain. "
                "Split it into simpler statements"
            )
        return lambda place: everything if written is None else written.get(place, frozenset())

    def _run_each(self, governed: Governed, parameters: pa.Table | None) -> int:
        runs = [None] if parameters is None else governed.values(parameters)
        return sum(count for values in runs for (count,) in self.run(governed.sql, values))


def _by_name(columns: Iterable[str], *sources_at: Callable[[int], TagSources]) -> CarriedTags:
    received = ((name, frozenset().union(*(each(place) for each in sources_at))) for place, name in enumerate(columns))
    return {fold(name): held for name, held in received if held}


def _governed_change(statement: Statement, governor: Governor) -> Governed:
    """An INSERT, UPDATE, DELETE or MERGE, with what it reads governed."""
    if statement.verb != "merge":
        return governor.write(Rewrite(statement.sql(), is_write=True))
    before, source, after = merge_parts(statement)
    prefix = "SELECT * FROM "
    return Governed(statement.sql(f"{before} {governor.select(prefix + source).sql.removeprefix(prefix)} {after}"))


def _bulk_insert(statement: Statement, width: int) -> str | None:
    """`INSERT ... VALUES (?, ?)`, as `executemany` sends it, made into one statement over all the rows."""
    values = find(statement.tail, "values")
    written = "".join(token.word for token in statement.tail[values + 1 :])
    plain = (",".join("?" * width), ",".join(f"${number + 1}" for number in range(width)))
    if statement.head == "insert into" and written in (f"({form})" for form in plain):
        return statement.sql(f"{join(statement.tail[:values])} {_INCOMING_ROWS}")
    return None


def _ingest_statement(table: TableName, mode: IngestMode) -> Statement:
    return Statement("insert" if mode == "append" else "create", "TABLE", table, "", ())


def _numbered(parameters: pa.Table) -> pa.Table:
    return parameters.rename_columns([f"p{number}" for number in range(parameters.num_columns)])


def _already_exists(stored: TableVersion) -> Refused:
    return Refused(Status.ALREADY_EXISTS, f"{stored.table} already exists. Replace it, append to it, or drop it first")
