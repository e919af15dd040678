"""The warehouse behind the wire: each call is identified, admitted, governed and recorded here."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import pyarrow as pa
from pydantic import BaseModel

from karhutla_dq.errors import Code, KarhutlaError, Refused, Status, log_fault
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.protocol import limits
from karhutla_dq.protocol.actions import Json, Reply, read_request
from karhutla_dq.protocol.flight.messages import IngestMode
from karhutla_dq.protocol.origins import LoadClaim
from karhutla_dq.protocol.reports import IssueReport, ReportRow
from karhutla_dq.sql.select import parse_select
from karhutla_dq.warehouse.core.access.grants import Access, NotGranted
from karhutla_dq.warehouse.core.catalog.storage import Reading, Writing
from karhutla_dq.warehouse.server.action_table import ActionTable
from karhutla_dq.warehouse.server.admission import Admission
from karhutla_dq.warehouse.server.assembly import Warehouse
from karhutla_dq.warehouse.server.calls import Call, Calls
from karhutla_dq.warehouse.server.flight.sessions import BoundValues, OpenTransactions
from karhutla_dq.warehouse.server.identity import Authenticator
from karhutla_dq.warehouse.server.report_call import calls_report, read_call
from karhutla_dq.warehouse.server.transactions import Transactions

Answer = TypeVar("Answer")

WRITE_SCHEMA = pa.schema([("Count", pa.int64())])
REPORT_SCHEMA = pa.schema({name: pa.int64() if name == "rows" else pa.string() for name in ReportRow.model_fields})


class Service:
    def __init__(self, warehouse: Warehouse, authenticator: Authenticator) -> None:
        self.warehouse = warehouse
        self._authenticator = authenticator
        self.calls = Calls()
        self.bound_values = BoundValues()
        self.open_transactions = OpenTransactions()
        self.admission = Admission()
        self._transactions = Transactions(warehouse, self.admission)
        handlers = ActionTable(warehouse, self._transactions).handlers()
        self.actions = {kind.action: (kind, handler) for kind, handler in handlers.items()}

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
                self._record_refusal(call, error, refusal.status)
            raise Refused(refusal.status, refusal.reason, refusal.code) from None
        finally:
            self.calls.end(call, str(status))

    def has_effect(self, sql: str) -> bool:
        """Whether running it twice would differ from running it once."""
        limits.require_size(len(sql.encode()), limits.SQL_BYTES, "The SQL", "Send long lists of values with an ingest")
        return calls_report(sql) or self.warehouse.storage.is_write(sql)

    def describe(self, call: Call, sql: str) -> pa.Schema | None:
        """The result's schema, with nothing run. None for a write."""
        if self.has_effect(sql):
            return REPORT_SCHEMA if calls_report(sql) else None
        with self._transactions.reading(call) as reading:
            described, _ = reading.describe(sql)
            if parse_select(sql).has_open_pivot:  # its columns are named after values that it has read
                self.warehouse.audit.add("read", call.caller, call.reached)
            return described

    @contextmanager
    def query(self, call: Call, sql: str, parameters: pa.Table | None) -> Iterator[pa.RecordBatchReader]:
        """Any statement's rows. The transaction and the place in the resource group last as long as the block."""
        if self.has_effect(sql):
            yield self.run(call, sql, parameters).to_reader()
            return
        with self._transactions.reading(call) as reading:
            rows = reading.query(sql, parameters)
            # Before the first row, so that nothing is read off the record.
            self.warehouse.audit.add("read", call.caller, rows.tables)
            yield rows.reader

    def run(self, call: Call, sql: str, parameters: pa.Table | None) -> pa.Table:
        """A statement that has an effect, and its one row."""
        if calls_report(sql):
            name, given = read_call(sql, parameters)
            asked = read_request(
                "karhutla_report_run", IssueReport, {"name": name, "reason": given.pop("_reason", None)}
            )
            with self._transactions.reading(call) as reading:
                issued = self.warehouse.issuer.issue(reading, name, given, asked.reason)
            return pa.Table.from_pylist([dict(issued)], REPORT_SCHEMA)
        rows = self._transactions.write(call, lambda writing: writing.execute(sql, parameters)).rows
        return pa.table([[rows]], schema=WRITE_SCHEMA)

    def update(self, call: Call, sql: str, parameters: pa.Table | None) -> int:
        """Any statement, for a client that wants only the number of rows written: -1 if it is not a write."""
        if self.is_write(sql):
            return self._transactions.write(call, lambda writing: writing.execute(sql, parameters)).rows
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
        claim: LoadClaim | None,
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
            return self._transactions.write(
                call, lambda writing: ingest(writing, table, rows, mode, replacing, claim)
            ).rows
        except Refused as refusal:
            # DuckDB passes on only the text of its source's error.
            raise (broken[0] if broken else refusal) from None

    def action(self, call: Call, name: str, body: Callable[[], Json]) -> Reply:
        """`body` is parsed only once the call is admitted."""
        if name not in self.actions:
            raise Refused(Status.UNIMPLEMENTED, f"There is no action {name[:80]!r}.{did_you_mean(name, self.actions)}")
        call.action = name
        kind, handler = self.actions[name]

        def request(access: Access) -> Any:
            if kind.role:
                access.require_role(kind.role)
            return read_request(name, cast(type[BaseModel], kind), body())

        return handler(call, request)

    def tables(self, call: Call) -> list[tuple[TableName, str]]:
        with self._transactions.reading(call) as reading:
            return list(reading.list_tables())

    def inspect(self, call: Call, look: Callable[[Reading], Answer]) -> Answer:
        """For a question about the tables that reads no row."""
        with self._transactions.reading(call) as reading:
            return look(reading)

    def is_write(self, sql: str) -> bool:
        return self.has_effect(sql) and not calls_report(sql)

    def _record_refusal(self, call: Call, error: Exception, status: Status) -> None:
        tables = call.reached
        if isinstance(error, NotGranted) and error.table:
            # A name that matches no table is the client's own text, which the trail must not hold.
            tables = [table] if (table := self.warehouse.storage.existing(error.table)) else []
        self.warehouse.audit.add("refused", call.caller, tables, {"call": call.action or call.method}, str(status))


def _as_refusal(error: Exception, call: Call) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, KarhutlaError):  # one of the project's files is wrong
        return Refused(Status.FAILED_PRECONDITION, str(error), error.code)
    if isinstance(error, MemoryError):
        return Refused(Status.RESOURCE_EXHAUSTED, "The warehouse ran out of memory", Code.OUT_OF_MEMORY)
    incident = secrets.token_hex(4)
    log_fault(f"incident {incident} in {call.action or call.method}", error)
    return Refused(Status.INTERNAL, f"The warehouse failed. Its log has the place, under incident {incident}")
