"""One caller's transaction: its view of the tables, and the refusals that DuckDB's errors become."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import duckdb
import pyarrow as pa

from karhutla_dq.backends.lake.store import StoreError
from karhutla_dq.errors import Code, DataError, Refused, Status
from karhutla_dq.names import TableName, did_you_mean, fold
from karhutla_dq.protocol.origins import LakeVersion
from karhutla_dq.sql.select import ForbiddenSQL
from karhutla_dq.sql.tokens import tokenize
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog import fingerprints, writelog
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs
from karhutla_dq.warehouse.core.catalog.lakes import Lakes
from karhutla_dq.warehouse.core.catalog.reach import Reach, reach_of
from karhutla_dq.warehouse.core.catalog.versions import Fingerprint, TableVersion, view_id

if TYPE_CHECKING:
    from karhutla_dq.warehouse.core.access.dbt_tags import DbtTags

# By the name that starts DuckDB's message: an error in mid-stream keeps its text and loses its class.
_STATUSES = {
    "Out of Memory": Status.RESOURCE_EXHAUSTED,
    "INTERRUPT": Status.CANCELLED,
    "IO": Status.UNAVAILABLE,
    "FATAL": Status.UNAVAILABLE,
    "TransactionContext": Status.UNAVAILABLE,
    "Permission": Status.PERMISSION_DENIED,
    "INTERNAL": Status.INTERNAL,
}
_BEFORE_ANY_ROW = ("Binder", "Catalog", "Parser")
_FAILED_COMMIT = tuple(f"TransactionContext Error: Failed to commit: {why}" for why in ("Could not", "Checkpoint"))
_MESSAGE_CHARACTERS = 1500
NO_ROW = 2**62
"""A rowid past every row."""

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
Self = TypeVar("Self", bound="Transaction")


def refusing(method: Callable[Concatenate[Self, Arguments], Answer]) -> Callable[Concatenate[Self, Arguments], Answer]:
    """Makes the method raise `Refused` in place of the errors of SQL, DuckDB, Arrow and the disk."""

    @functools.wraps(method)
    def guarded(self: Self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        with self.refusals():
            return method(self, *args, **kwargs)

    return guarded


class Transaction:
    def __init__(self, catalogs: Catalogs, access: Access) -> None:
        self.catalogs = catalogs
        self.access = access
        self.cursor = catalogs.cursor()
        self.withhold_errors = False
        """Set once a row filter is in use that may fail on, and quote, a hidden row."""
        self.names_hold_values = False
        """Set once a PIVOT has made column names of values, after which even a binder's error may quote a row."""
        self.pivot_values: dict[str, list[list[tuple[Any, ...]]]] = {}
        """For each statement that has PIVOTs with no IN list, the values that were found for each."""
        self.changed: set[TableName] = set()
        self.wrote_to: set[str] = set()
        """The catalogs that it has written to, or tried to."""
        self.replaced_in: set[str] = set()
        """Those in which it replaced or dropped rows."""
        self.lakes = Lakes(self)
        self._interrupted = False

    def interrupt(self) -> None:
        """Cancels the running statement and any later one. Any thread may call it."""
        self._interrupted = True
        try:
            self.cursor.interrupt()
        except duckdb.ConnectionException:
            return  # it has just ended

    def check_interrupt(self) -> None:
        if self._interrupted:
            raise Refused(Status.CANCELLED, "The statement was cancelled")

    def run(self, sql: str, values: Any = None) -> list[tuple[Any, ...]]:
        """Runs SQL without grants, masks or row filters."""
        self.check_interrupt()
        return self.cursor.execute(sql, values).fetchall()

    @contextmanager
    def refusals(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            raise Refused(Status.UNAVAILABLE, error.public, error.code) from None
        except DataError as error:
            status = Status.PERMISSION_DENIED if isinstance(error, ForbiddenSQL) else Status.INVALID_ARGUMENT
            raise self._coded(Refused(status, str(error)[:_MESSAGE_CHARACTERS], error.code)) from None
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            self.check_interrupt()
            if failure := self.lakes.cause_of(error):
                raise Refused(Status.UNAVAILABLE, failure.public, failure.code) from None
            raise self._coded(as_refusal(error, withhold=self.withhold_errors)) from None

    def _coded(self, refusal: Refused) -> Refused:
        if self.names_hold_values and (refusal.status, refusal.code) == (Status.INVALID_ARGUMENT, Code.BAD_SQL):
            refusal.code = Code.BAD_DATA
        return refusal

    def find(self, table: TableName) -> TableVersion | None:
        """The version of a table or view that this transaction sees, or None. It checks no grant."""
        return self.lakes.find(table) if self.lakes.has(table) else self._find_here(table)

    def is_queried_here(self, table: TableName) -> bool:
        """True if its catalog is the warehouse's own or a lake, so that masks and row filters are applied to it."""
        return self.catalogs.exists(table.key[0]) or self.lakes.has(table)

    def lake_version(self, table: TableName) -> LakeVersion | None:
        """None unless it is a table of a lake."""
        stored = self.lakes.find(table) if self.lakes.has(table) else None
        return stored.exact_version if stored else None

    def _find_here(self, table: TableName) -> TableVersion | None:
        if definition := self.catalogs.built_in_views.get(table):
            return TableVersion(TableName(*table.key), "", {}, (), {}, definition)
        return self._find_logged(table) if self.catalogs.exists(table.key[0]) else None

    def _find_logged(self, table: TableName) -> TableVersion | None:
        return self.catalogs.versions.find(self.cursor, table)

    @functools.cached_property
    def queried(self) -> set[TableName]:
        """The tables behind the suites' SQL, which the default policy's verifier sees unmasked. Empty for others."""
        tables = set(self.access.queried_by_suites)
        for name in self.access.queried_by_suites:
            with suppress(DataError):
                tables |= reach_of(f"FROM {name.sql}", self._find_here).tables
        return tables

    @functools.cached_property
    def dbt_tags(self) -> "DbtTags":
        from karhutla_dq.warehouse.core.access.dbt_tags import DbtTags

        return DbtTags(self)

    def may_read(self, table: TableName) -> bool:
        """A built-in view is open to every reader, since it shows only what that reader may read elsewhere."""
        return self.access.may_read_anything if table in self.catalogs.built_in_views else self.access.may_read(table)

    def require_read(self, table: TableName) -> None:
        if not self.may_read(table):
            self.access.require_read(table)

    def require(self, table: TableName) -> TableVersion:
        """Like `find`, but refuses if there is none. Check a grant first, or strangers learn which tables exist."""
        if stored := self.find(table):
            return stored
        names = [name.table for name in self.visible_tables() if name.key[:2] == table.key[:2]]
        raise Refused(Status.NOT_FOUND, f"There is no table {table}.{did_you_mean(table.table, names)}")

    def visible_tables(self) -> dict[TableName, str]:
        found = [writelog.logged(self.cursor, catalog).items() for catalog in self.catalogs.attached]
        found.append(dict.fromkeys(self.catalogs.built_in_views, "VIEW").items())
        return dict(sorted((table, kind) for tables in found for table, kind in tables if self.may_read(table)))

    def refuse_stored_code(self, sql: str, *, defines_columns: bool = False) -> None:
        """Refuses SQL that uses a stored macro, which can read any table, or a stored type, which lists values.

        A query finds a macro only by a dotted name. A column's definition finds both in its table's catalog.
        """
        if self.catalogs.macros or (defines_columns and self.catalogs.types):
            words = tokenize(sql)
            for before, token, after in zip(words, words[1:], [*words[2:], None], strict=False):
                name, is_call = fold(token.name), after is not None and after.word == "("
                is_macro = is_call and name in self.catalogs.macros and (defines_columns or before.word == ".")
                if is_macro or (defines_columns and name in self.catalogs.types and before.word not in ("(", ",")):
                    raise ForbiddenSQL(f"{token.text} is stored in a catalog's file. Use built-in types and functions")

    def collated(self, stored: TableVersion) -> bool:
        return fingerprints.is_collated(self.run, stored)

    def fingerprint(self, stored: TableVersion) -> Fingerprint:
        """The one that the write log keeps. If there is none, it is taken now, and kept."""
        with stored.lock:  # callers who arrive together share one scan
            if (fingerprint := self.kept_fingerprint(stored)) is None:
                self.keep_fingerprint(stored, fingerprint := fingerprints.take(self.run, stored))
            return fingerprint

    def kept_fingerprint(self, stored: TableVersion) -> Fingerprint | None:
        if stored.fingerprint is None and (kept := fingerprints.kept(self.run, stored, self._basis(stored))):
            stored.fingerprint = kept
        return stored.fingerprint

    def keep_fingerprint(self, stored: TableVersion, fingerprint: Fingerprint) -> None:
        if stored.table in self.changed:
            fingerprints.keep(self.run, stored, self._basis(stored), fingerprint)
        else:  # This transaction may not write there. A full disk must not stop a read.
            with suppress(duckdb.Error), self.catalogs.cursor() as cursor:
                fingerprints.keep(fingerprints.running_on(cursor), stored, self._basis(stored), fingerprint)
                self.catalogs.seal(stored.table.key[0]).renew()
        stored.fingerprint = fingerprint

    def _basis(self, stored: TableVersion) -> str:
        return fingerprints.basis(stored, self.catalogs.fingerprint_method, collated=self.collated(stored))

    @refusing
    def snapshot_id(self, table: TableName) -> str | None:
        """The table's snapshot id, or None if there is no such base table. It checks no grant."""
        stored = self.find(table)
        if stored is None or stored.view:
            return None
        self.fingerprint(stored)  # so that whatever comes to rest on this snapshot outlasts a broken seal
        return stored.snapshot_id

    @refusing
    def definition(self, name: TableName) -> str | None:
        """A view's CREATE statement. None if it is not a view."""
        stored = self.find(name)
        return stored.view if stored else None

    def state(self, name: TableName) -> str | None:
        """A table's snapshot id, or a view's id. None if there is neither."""
        return self.snapshot_id(name) or ((definition := self.definition(name)) and view_id(definition))

    def reach_of_table(self, name: TableName) -> Reach:
        """The table itself or, for a view, what lies behind it."""
        return reach_of(f"FROM {name.sql}", self.find)

    def first_appended_row(self, stored: TableVersion, snapshot_id: str) -> int | None:
        """The rowid at which the rows appended since that snapshot begin, if that is all that has happened."""
        if stored.view or stored.has_rowid_column or stored.table in self.changed:
            return None
        growth = stored.growth_since(snapshot_id)
        if growth is None or not growth.rows:
            return growth and NO_ROW
        first = self.fingerprint(stored).rows - growth.rows
        tail = f"FROM {stored.table.sql} WHERE rowid >= {first}"
        if self.run(f"SELECT count(*) {tail}") == [(growth.rows,)]:
            return first
        # Rows deleted before the snapshot have left gaps, which DuckDB may close at any checkpoint.
        [(first,)] = self.run(f"SELECT min(id) FROM (SELECT rowid AS id {tail} ORDER BY id DESC LIMIT {growth.rows})")
        return int(first) if fingerprints.take_from(self.run, stored, first, 0)[:2] == growth[:2] else None


def as_refusal(error: Exception, *, withhold: bool = False) -> Refused:
    """An error of DuckDB, Arrow or the disk as a refusal. With `withhold`, it quotes no value."""
    # The excerpt and the stack trace are of the rewritten statement, which the caller never wrote.
    message = str(error).partition("\n\nLINE ")[0].partition("\n\nStack Trace")[0].strip()[:_MESSAGE_CHARACTERS]
    kind = message.partition(" Error: ")[0]
    if isinstance(error, OSError) and error.errno:
        return Refused(Status.UNAVAILABLE, f"The warehouse's files cannot be used: {error.strerror}")
    status = _STATUSES.get(kind, Status.INVALID_ARGUMENT)
    if status == Status.INTERNAL:
        message = "DuckDB met an internal error in this statement. Try writing it another way"
    elif status == Status.RESOURCE_EXHAUSTED:
        message = "The statement needs more memory than the warehouse has. Narrow it, or raise KARHUTLA_MEMORY_LIMIT"
        return Refused(status, message, Code.OUT_OF_MEMORY)
    elif kind == "IO" or message.startswith(_FAILED_COMMIT):
        return Refused(status, f"{message.rstrip('.')}. If the disk is full, free space and try again", Code.DISK_FAULT)
    elif kind in _BEFORE_ANY_ROW:
        return Refused(status, message, Code.BAD_SQL)
    elif withhold and status == Status.INVALID_ARGUMENT:
        message = "The statement failed on a value. The cause is withheld, since it might quote a row that is hidden"
    return Refused(status, message)
