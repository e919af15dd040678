"""The warehouse behind the wire: each call is identified, admitted, governed and recorded here."""

import logging
import secrets
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from karhutla_dq.errors import ConfigError, KarhutlaError, Refused, Status
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.project import Project
from karhutla_dq.warehouse import limits
from karhutla_dq.warehouse.access import Access, Denied, local_users
from karhutla_dq.warehouse.admission import Admission
from karhutla_dq.warehouse.calls import Call, Calls
from karhutla_dq.warehouse.identity import Authenticator
from karhutla_dq.warehouse.record.record import REPORT_SCHEMA, Record
from karhutla_dq.warehouse.report_call import calls_report, read_call
from karhutla_dq.warehouse.storage.split import Split, split
from karhutla_dq.warehouse.storage.storage import IngestMode, Reading, Storage, Writing, Written

log = logging.getLogger("karhutla_dq.warehouse")

AnyWritten = TypeVar("AnyWritten", bound=Written)

WRITE_SCHEMA = pa.schema([("Count", pa.int64())])


class Service:
    def __init__(self, project: Project, authenticator: Authenticator, max_age: timedelta | None) -> None:
        self._authenticator = authenticator
        self._project = project
        self.calls = Calls()
        self.admission = Admission()
        self.record = Record(project, max_age)
        self._storage = Storage(project, self.record.system_tables)
        self._reading_actions = {**self.record.actions, "dq_table": _table_state}
        self.actions = {*self._reading_actions, "dq_backup", "dq_split", "dq_whoami"}

    def close(self) -> None:
        self._storage.close()
        self.record.close()

    def trouble(self) -> str | None:
        """Why the warehouse is not healthy, in words fit for a stranger."""
        try:
            self.record.check()
        except KarhutlaError:
            return "the archive cannot be written"
        try:
            local_users(self._project)
        except KarhutlaError:
            return "the policy cannot be read"
        return None

    @contextmanager
    def serving(self, call: Call, authorization: str) -> Iterator[None]:
        """Surrounds every call. Whatever goes wrong inside leaves as `Refused`."""
        status = "OK"
        try:
            self.calls.begin(call)
            call.caller = self._authenticator.caller(authorization)
            yield
        except GeneratorExit:  # gRPC dropped the replies, for their reader has left
            status = call.stopped.status if call.stopped else Status.CANCELLED
            raise
        except Exception as error:
            # An interrupted statement fails in many ways. The caller needs to know why it was interrupted.
            took_effect_perhaps = isinstance(error, Refused) and error.status == Status.UNAVAILABLE
            refusal = call.stopped if call.stopped and not took_effect_perhaps else _as_refusal(error, call)
            status = refusal.status
            if status != Status.CANCELLED:
                # A name that matches no table is the client's own text, which the trail must not hold.
                table = self._storage.existing(error.table) if isinstance(error, Denied) and error.table else None
                facts = {"status": str(status), "call": call.action or call.method}
                self.record.audit("refused", call.caller, tables=[table] if table else (), **facts)
            raise Refused(refusal.status, refusal.reason) from None
        finally:
            self.calls.end(call, str(status))

    def has_effect(self, sql: str) -> bool:
        """Whether running it twice would differ from running it once."""
        limits.require_size(len(sql.encode()), limits.SQL_BYTES, "The SQL", "Send long lists of values with an ingest")
        return calls_report(sql) or self._storage.is_write(sql)

    def describe(self, call: Call, sql: str) -> tuple[pa.Schema | None, int]:
        """The result's schema and the number of parameters, with nothing run. For a write, neither is known."""
        if self.has_effect(sql):
            return (REPORT_SCHEMA if calls_report(sql) else None), 0
        with self._reading(call) as (reading, _):
            return reading.describe(sql)

    @contextmanager
    def query(self, call: Call, sql: str, parameters: pa.Table | None) -> Iterator[pa.RecordBatchReader]:
        """Any statement's rows. The transaction and the place in the resource group last as long as the block."""
        if self.has_effect(sql):
            yield self.run(call, sql, parameters).to_reader()
            return
        with self._reading(call) as (reading, _):
            rows = reading.query(sql, parameters)
            # Before the first row, so that nothing is read off the record.
            self.record.audit("read", call.caller, tables=rows.tables)
            yield rows.reader

    def run(self, call: Call, sql: str, parameters: pa.Table | None) -> pa.Table:
        """A statement that has an effect, and its one row."""
        if calls_report(sql):
            name, given = read_call(sql, parameters)
            with self._reading(call) as (reading, access):
                return self.record.run_report(reading, access, name, given)
        rows = self._write(call, lambda writing: writing.execute(sql, parameters)).rows
        return pa.table([[rows]], schema=WRITE_SCHEMA)

    def update(self, call: Call, sql: str, parameters: pa.Table | None) -> int:
        """Any statement, for a client that wants only the number of rows written: -1 if it is not a write."""
        if self.has_effect(sql) and not calls_report(sql):
            return self._write(call, lambda writing: writing.execute(sql, parameters)).rows
        with self.query(call, sql, parameters) as reader:
            for _ in reader:
                call.check()
        return -1

    def ingest(
        self,
        call: Call,
        table: TableName,
        reader: pa.RecordBatchReader,
        mode: IngestMode,
        replacing: str | None,
        *,
        may_stall: bool,
    ) -> int:
        broken: list[Refused] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from reader
            except Refused as refusal:
                broken.append(refusal)
                raise

        rows = pa.RecordBatchReader.from_batches(reader.schema, batches())
        ingest = Writing.ingest_when_complete if may_stall else Writing.ingest
        try:
            return self._write(call, lambda writing: ingest(writing, table, rows, mode, replacing)).rows
        except Refused as refusal:
            # DuckDB passes on only the text of its source's error.
            raise (broken[0] if broken else refusal) from None

    def action(self, call: Call, name: str, body: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """`body` is parsed only once the call is admitted."""
        if name not in self.actions:
            raise Refused(Status.UNIMPLEMENTED, f"There is no action {name[:80]!r}.{did_you_mean(name, self.actions)}")
        call.action = name
        if name == "dq_whoami":
            access = self._access(call)
            return {"identity": access.caller.identity, "roles": sorted(access.roles)}
        if name == "dq_backup":
            with self._admitted(call) as access:
                return self.record.backup_requested(self._storage, access, body())
        if name == "dq_split":
            done = self._write(call, lambda writing: self._split(writing, body()))
            return {
                "new": bool(done.tables),
                "rows": done.rows,
                "quarantined": done.quarantined,
                "skipped": done.skipped,
            }
        with self._reading(call) as (reading, access):
            return self._reading_actions[name](reading, access, body())

    def tables(self, call: Call) -> list[tuple[TableName, str]]:
        with self._reading(call) as (reading, _):
            return list(reading.list_tables())

    def schemas(self, call: Call, tables: Iterable[TableName]) -> dict[TableName, pa.Schema]:
        """Leaves out a table that has just been dropped, and a view that the caller cannot run."""
        schemas = {}
        with self._reading(call) as (reading, _):
            for table in tables:
                call.check()
                with suppress(Refused):
                    schemas[table], _ = reading.describe(f"SELECT * FROM {table.sql}")
        return schemas

    def _split(self, writing: Writing, body: dict[str, Any]) -> Split:
        if_due = body.pop("if_due", False) is True
        return split(self._project, writing, _named_table("dq_split", body), if_due=if_due)

    def _write(self, call: Call, write: Callable[[Writing], AnyWritten]) -> AnyWritten:
        with (
            self._admitted(call) as access,
            self._storage.writing(access) as writing,
            call.interruptible(writing.interrupt),
        ):
            written = write(writing)
        self.record.audit("write", call.caller, tables=written.tables, rows=written.rows)
        if written.read:
            with suppress(Refused):  # the write is on the record, and must not look as if it had failed
                self.record.audit("read", call.caller, tables=written.read)
        return written

    def _access(self, call: Call) -> Access:
        assert call.caller is not None  # `serving` has refused the call otherwise
        return Access(self._project, call.caller)

    @contextmanager
    def _admitted(self, call: Call) -> Iterator[Access]:
        access = self._access(call)
        with self.admission.admit(call, *access.resource_group) if access.resource_group else nullcontext() as waited:
            # A grant may have been taken away while the call stood in the queue.
            yield self._access(call) if waited else access

    @contextmanager
    def _reading(self, call: Call) -> Iterator[tuple[Reading, Access]]:
        with (
            self._admitted(call) as access,
            self._storage.reading(access) as reading,
            call.interruptible(reading.interrupt),
        ):
            yield reading, access


def _named_table(action: str, body: dict[str, Any]) -> TableName:
    if not isinstance(body.get("table"), str):
        raise Refused(Status.INVALID_ARGUMENT, f'{action} takes {{"table": "catalog.schema.table"}}')
    try:
        return TableName.parse(body["table"])
    except ConfigError as error:
        raise Refused(Status.INVALID_ARGUMENT, str(error)) from None


def _table_state(reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
    snapshot = reading.snapshot(_named_table("dq_table", body))
    rows = None if access.row_filtered(snapshot.table) else snapshot.rows
    return {
        "table": str(snapshot.table),
        "snapshot_id": snapshot.snapshot_id,
        "rows": rows,
        "columns": snapshot.columns,
        "collated": reading.is_collated(snapshot.table),
        "tagged": sorted(reading.tags(snapshot.table)),
        "masks": reading.masks(snapshot.table),
    }


def _as_refusal(error: Exception, call: Call) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, KarhutlaError):  # one of the project's files is wrong
        return Refused(Status.FAILED_PRECONDITION, str(error))
    if isinstance(error, MemoryError):
        return Refused(Status.RESOURCE_EXHAUSTED, "The warehouse ran out of memory")
    incident = secrets.token_hex(4)
    log_fault(f"incident {incident} in {call.action or call.method}", error)
    return Refused(Status.INTERNAL, f"The warehouse failed. Its log has the place, under incident {incident}")


def log_fault(what: str, error: BaseException) -> None:
    """The error's kind and place only, since its message may quote a row."""
    frames = traceback.extract_tb(error.__traceback__)[::-1][:4]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    log.error("%s: %s at %s", what, type(error).__name__, places)
