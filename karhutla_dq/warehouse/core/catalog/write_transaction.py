"""Writes as the caller. Each call is one transaction, which also gives every table that it changes a new version."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from karhutla_dq.errors import ConfigError, Refused
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.protocol.flight.messages import IngestMode
from karhutla_dq.protocol.origins import LoadClaim
from karhutla_dq.sql.select import BadSQL, parse_select
from karhutla_dq.warehouse.core.access import permits
from karhutla_dq.warehouse.core.access.governor import Governor, SystemTables, Unmasked
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog import origin_log
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs
from karhutla_dq.warehouse.core.catalog.changes import Changes, TableChange
from karhutla_dq.warehouse.core.catalog.derivation import Derivation
from karhutla_dq.warehouse.core.catalog.reach import Reach
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.split_union import materialize_union, split_containing
from karhutla_dq.warehouse.core.catalog.statement_writer import StatementWriter, ingest_target
from karhutla_dq.warehouse.core.catalog.statements import WriteStatement, read_script
from karhutla_dq.warehouse.core.catalog.transaction import Transaction, refusing
from karhutla_dq.warehouse.core.catalog.versions import TableVersion


@dataclass(frozen=True)
class Written:
    table: TableName | None
    """The last statement's target. None for a schema."""
    rows: int
    writes: tuple[TableChange, ...]

    @property
    def tables(self) -> frozenset[TableName]:
        """Every table and view that changed."""
        return frozenset(write.table for write in self.writes)

    @property
    def read(self) -> frozenset[TableName]:
        return frozenset(table for write in self.writes for table in write.inputs)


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
        self._new_unmasked = partial(Unmasked, self, system_tables, key)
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
    def writes(self) -> tuple[TableChange, ...]:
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
                rows += self._writer().apply(statement, parameters)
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
                rows = self._writer().build(statement, config.sql)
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
            rows = self._writer().ingest(table, reader, mode, replacing, claim)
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
        ingest_target(self, table, mode)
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

    def _writer(self) -> StatementWriter:
        return StatementWriter(self, self._changes, self._new_governor, self._new_unmasked)

    @contextmanager
    def _atomically(self, statements: list[WriteStatement], *, is_derived: bool = False) -> Iterator[None]:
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

    def _new_schemas(self, statements: list[WriteStatement]) -> list[TableName]:
        """Creates the catalogs that new tables need, and returns the schemas that the transaction must create."""
        named = {statement.scope for statement in statements if statement.kind == "SCHEMA"}
        targets = [statement.target for statement in statements if statement.verb == "create"]
        for target in targets:
            self.catalogs.create(target.key[0])
        schemas = {TableName(*target.parts[:2], "") for target in targets if target.key[:2] not in named}
        return [schema for schema in schemas if not self.catalogs.has_schema(*schema.key[:2])]


def _ingest_statement(table: TableName, mode: IngestMode) -> WriteStatement:
    return WriteStatement("insert" if mode == "append" else "create", "TABLE", table, "", ())
