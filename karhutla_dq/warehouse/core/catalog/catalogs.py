"""The one DuckDB instance, locked down, and the catalog files attached to it."""

import gc
import logging
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO
from weakref import WeakValueDictionary

import duckdb

from karhutla_dq.disk import sync
from karhutla_dq.errors import Code, Refused, Status, log_fault
from karhutla_dq.names import DEFAULT_SCHEMA, TableName, fold, quote
from karhutla_dq.readers.scratch import literal, open_database
from karhutla_dq.warehouse.core.catalog import fingerprints, writelog
from karhutla_dq.warehouse.core.catalog.origin_log import SeriesCache
from karhutla_dq.warehouse.core.catalog.outside_edits import record_outside_edits
from karhutla_dq.warehouse.core.catalog.seal import Seal

_NAME = re.compile(r"(?!(?:main|memory|system|temp|information_schema|pg_catalog)$)[a-z0-9][a-z0-9_-]{0,62}")
_HEADER_BYTES = 3 * 4096  # of a DuckDB file, before its first block


class Catalogs:
    """Takes folded names. The default catalog stays empty, so a name that nobody qualified finds nothing."""

    def __init__(
        self, state: Path, built_in_views: Mapping[TableName, str], lake_folders: tuple[str, ...] = ()
    ) -> None:
        self.lake_folders = lake_folders
        """The only folders besides its own that DuckDB may open. They are fixed when it starts."""
        self.built_in_views = built_in_views
        """The CREATE statement of each view that every warehouse has. No catalog stores them, so they never change."""
        self._state = state
        self._scratch = state / "spill"
        state.mkdir(mode=0o700, exist_ok=True)
        state.chmod(0o700)
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        self._database = _open_database([state, *lake_folders], self._scratch)
        self.lake_failures: dict[TableName, datetime] = {}
        """When each lake table last could not be opened, since this server started."""
        self._lock = threading.RLock()
        self._table_locks: WeakValueDictionary[TableName, threading.Lock] = WeakValueDictionary()
        self.attached: frozenset[str] = frozenset()
        self._detached: set[str] = set()
        # No statement can create a trigger, a macro or a type, but a file that was brought in may hold them.
        self.with_triggers: frozenset[TableName] = frozenset()
        self.macros: frozenset[str] = frozenset()
        self.types: frozenset[str] = frozenset()
        self.versions = writelog.Versions()
        self.series = SeriesCache()
        self.fingerprint_method = fingerprints.method(fingerprints.running_on(self._database))
        for name in self._on_disk():
            try:
                self.exists(name)
            except Refused as refusal:  # the other catalogs can still be served, and this one is tried at each use
                logging.getLogger(__name__).warning("%s", refusal.reason)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._database.cursor()

    def close(self) -> None:
        closed, self.attached = self.attached, frozenset()
        self._database.close()
        for name in closed:
            self.seal(name).renew()

    def seal(self, name: str) -> Seal:
        """Renew it only for a catalog that is attached, or was until just now. Nothing vouches for any other."""
        return Seal(self._path(name))

    def bytes_in_use(self, name: str) -> int:
        """The blocks that DuckDB cannot reuse yet, and its write-ahead log."""
        size = "used_blocks * block_size + parse_formatted_bytes(wal_size)"
        with self.cursor() as cursor:
            query = f"SELECT {size} FROM pragma_database_size() WHERE database_name = {literal(name)}"
            return sum(found for (found,) in cursor.execute(query).fetchall())

    def exists(self, name: str) -> bool:
        if name not in self.attached and _NAME.fullmatch(name):
            with self._lock:
                if name not in self.attached and self._path(name).exists():
                    self._attach(name)
        return name in self.attached

    def attach_all(self) -> list[str]:
        """Gives the name of each catalog on disk. Refuses if any cannot be opened."""
        return list(filter(self.exists, self._on_disk()))

    def create(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise Refused(
                Status.INVALID_ARGUMENT,
                f"{name!r} cannot name a catalog: use up to 63 letters, digits, _ and -, and no name of DuckDB's own",
                Code.BAD_SQL,
            )
        with self._lock:
            if not self.exists(name):
                # Made aside, so that a crash never leaves half a file under the catalog's name.
                with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                    draft = Path(folder) / "draft.duckdb"
                    duckdb.connect(draft).close()
                    draft.rename(self._path(name))
                sync(self._state)
                self._attach(name)

    def reopen(self) -> None:
        """Recovers from a disk error. No transaction may be open.

        DuckDB gives up a catalog whose checkpoint failed, and never frees what a failed write added to its file.
        Opening it again, as after a crash, mends the first, and shows how much of the file is in use.
        """
        with self._lock, self.cursor() as cursor:
            cursor.execute("SET GLOBAL checkpoint_on_detach = 'DISABLED'")  # It would write past the lost blocks.
            try:
                for name in self.attached:
                    self.attached -= {name}
                    self._detached.add(name)
                    try:
                        cursor.execute(f"DETACH DATABASE IF EXISTS {quote(name)}")
                        self._attach(name, is_sealed=True)
                    except (Refused, duckdb.Error, OSError) as error:  # It is tried again at each use.
                        log_fault(f"opening the catalog {name} again", error)
            finally:
                cursor.execute("SET GLOBAL checkpoint_on_detach = 'DEFAULT'")

    def _cut_unused_end(self, cursor: duckdb.DuckDBPyConnection, name: str) -> None:
        """Frees what a write that failed or was killed left at the end of a file that has just been opened."""
        sizes = f"SELECT total_blocks * block_size FROM pragma_database_size() WHERE database_name = {literal(name)}"
        [(in_blocks,)] = cursor.execute(sizes).fetchall()
        if self._path(name).stat().st_size > _HEADER_BYTES + in_blocks:
            os.truncate(self._path(name), _HEADER_BYTES + in_blocks)  # By its path, which keeps DuckDB's lock.

    def memory_limit(self) -> int:
        """In bytes."""
        with self.cursor() as cursor:
            return int(cursor.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0])

    def has_schema(self, catalog: str, schema: str) -> bool:
        query = f"SELECT schema_name FROM duckdb_schemas() WHERE database_name = {literal(catalog)}"
        with self.cursor() as cursor:
            return schema == DEFAULT_SCHEMA or any(fold(name) == schema for (name,) in cursor.execute(query).fetchall())

    def spool(self) -> IO[bytes]:
        """A file with no name, which is gone once it is closed."""
        return tempfile.TemporaryFile(dir=self._scratch)

    def table_lock(self, table: TableName) -> threading.Lock:
        """The lock that the table's writers take. It is forgotten once nobody refers to it."""
        with self._lock:
            return self._table_locks.setdefault(table, threading.Lock())

    def copy_to(self, folder: Path) -> None:
        """Has DuckDB copy each catalog. Opening its files here would drop its locks, and could catch half a write."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in self.attach_all():
            with tempfile.TemporaryDirectory(dir=self._scratch) as scratch, self.cursor() as cursor:
                draft, alias = Path(scratch) / "copy.duckdb", quote(f"copy {Path(scratch).name}")
                cursor.execute(f"ATTACH {literal(draft)} AS {alias}")
                try:
                    with self.cursor() as copier:
                        copier.execute(f"BEGIN; COPY FROM DATABASE {quote(name)} TO {alias}; COMMIT")
                    cursor.execute(f"CHECKPOINT {alias}")
                finally:
                    cursor.execute(f"DETACH {alias}")
                draft.chmod(0o600)
                shutil.move(draft, folder / self._path(name).name)
                Seal(folder / self._path(name).name).put_on_copy()

    def _path(self, name: str) -> Path:
        return self._state / f"{name}.duckdb"

    def _on_disk(self) -> list[str]:
        return sorted(path.stem for path in self._state.glob("*.duckdb"))

    def _attach(self, name: str, *, is_sealed: bool = False) -> None:
        path, is_sealed = self._path(name), is_sealed or self.seal(name).holds()
        if name in self._detached:
            gc.collect()  # A failed call's traceback can hold a query, and DuckDB keeps the file until that is freed.
        try:
            path.chmod(0o600)
            with self.cursor() as cursor:
                cursor.execute(f"ATTACH IF NOT EXISTS {literal(path)} AS {quote(name)} (TYPE duckdb)")
                self._cut_unused_end(cursor, name)
                adopted = writelog.adopt(cursor, name)
                if not is_sealed:
                    record_outside_edits(cursor, name, self.fingerprint_method, adopted)

                def stored(columns: str, listing: str) -> list[tuple[str, ...]]:
                    return cursor.execute(f"SELECT {columns} FROM {listing} database_name = ?", [name]).fetchall()

                triggers = stored("schema_name, table_name", "duckdb_triggers() WHERE")
                self.with_triggers |= {TableName(name, *row) for row in triggers}
                self.macros |= {fold(row[0]) for row in stored("function_name", "duckdb_functions() WHERE")}
                self.types |= {fold(row[0]) for row in stored("type_name", "duckdb_types() WHERE NOT internal AND")}
        except (duckdb.Error, OSError) as error:
            cause = str(error).partition("\n")[0].replace(str(self._state), self._state.name)
            raise Refused(Status.UNAVAILABLE, f"The catalog {name} cannot be opened. {cause}") from None
        self.seal(name).renew()
        self.attached |= {name}
        self._detached.discard(name)


def _open_database(folders: Sequence[Path | str], scratch: Path) -> duckdb.DuckDBPyConnection:
    database = open_database(scratch / "duckdb")
    for setting in (
        "catalog_error_max_schemas = 0",  # or "Did you mean" would name tables that the caller may not read
        "default_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'",
        f"allowed_directories = [{', '.join(map(literal, folders))}]",  # a catalog can be created at any time
        "enable_external_file_cache = false",  # it would miss a lake's file that was replaced and kept its times
        "allowed_configs = ['checkpoint_on_detach']",
        "enable_external_access = false",
        "lock_configuration = true",
    ):
        database.execute(f"SET GLOBAL {setting}")
    return database
