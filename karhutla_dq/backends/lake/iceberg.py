"""An Iceberg table, read by `pyiceberg`."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFileIO, _read_all_delete_files, schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, ManifestEntryStatus
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot

from karhutla_dq.backends.lake.store import Store, StoreError, store_of
from karhutla_dq.backends.lake.table import REMEMBERED_TABLES, Commit, DataFile, LakeTable, library_errors

_NUMBERED = re.compile(r"v?(\d+)[-.]")
_NO_SNAPSHOT = "empty"


def _located(uri: str) -> str:
    """One of Iceberg's locations, as a store takes it."""
    return re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:/+", "/", uri)).rstrip("/")


def _file_io(store: Store, properties: Mapping[str, str]) -> FileIO:
    if not (login := store.login()):
        return PyArrowFileIO(dict(properties))
    # With no region, pyiceberg would ask AWS for the bucket's, whatever the endpoint.
    names = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token", "s3.region", "s3.endpoint")
    found = {name: value for name, value in zip(names, login, strict=True) if value}
    return PyArrowFileIO({"s3.connect-timeout": "5", **properties, **found})


@lru_cache(maxsize=REMEMBERED_TABLES)
def _last_planned(table_id: str) -> list[tuple[object, dict[str, list[FileScanTask]]]]:
    """The place where a table's files are kept between calls, with the snapshot that they are of."""
    return []


class Iceberg(LakeTable):
    format = "iceberg"

    def __init__(self, metadata: TableMetadata, properties: Mapping[str, str]) -> None:
        location = _located(metadata.location)
        super().__init__(location, store_of(location, properties))
        with self.errors():
            self._metadata, self._properties = metadata, properties
            self._io, self._schema = _file_io(self.store, properties), self._metadata.schema()
            snapshot = self._metadata.current_snapshot()
            self.id = str(metadata.table_uuid)
            self.version = f"{snapshot.snapshot_id if snapshot else _NO_SNAPSHOT}/{self._schema.schema_id}"
            self.schema_id = hashlib.sha256(self._schema.model_dump_json().encode()).hexdigest()
            fields = schema_to_pyarrow(self._schema, include_field_ids=False)
            self.schema = pa.schema(field.remove_metadata().with_nullable(True) for field in fields)

    def at(self, version: str) -> "Iceberg":
        """A version names a snapshot and a schema, since a new schema makes no snapshot."""
        metadata = self._metadata
        snapshot, _, schema = version.partition("/")
        wanted = None if snapshot == _NO_SNAPSHOT else int(snapshot)
        if (wanted is not None and not metadata.snapshot_by_id(wanted)) or not metadata.schema_by_id(int(schema)):
            raise StoreError(f"Version {version} of {self.location} is gone: it was expired or vacuumed")
        log = list(metadata.snapshot_log)
        while log and log[-1].snapshot_id != wanted:
            log.pop()
        then = {"current_snapshot_id": wanted, "current_schema_id": int(schema), "snapshot_log": log}
        return Iceberg(metadata.model_copy(update=then), self._properties)

    def stores_plainly(self, column: str, stored: pa.Field) -> bool:
        wanted = next(field.field_id for field in self._schema.fields if field.name == column)
        return bool((stored.metadata or {}).get(b"PARQUET:field_id") == str(wanted).encode())

    @cached_property
    def _tasks(self) -> dict[str, list[FileScanTask]]:
        """By location. A file can be added twice, and its rows then count twice."""
        known, snapshot = _last_planned(self.id), self._metadata.current_snapshot()
        key = snapshot and (snapshot.manifest_list, self.store.entry(_located(snapshot.manifest_list)))
        for planned, tasks in known[:1]:
            if planned == key:
                return tasks
        tasks = {}
        try:
            for task in DataScan(self._metadata, self._io).plan_files():
                tasks.setdefault(_located(task.file.file_path), []).append(task)
        except ValueError as error:
            if "equality deletes" not in str(error):
                raise
            raise StoreError(f"{self.location} has equality deletes, which pyiceberg cannot read. Compact it") from None
        known[:] = [(key, tasks)]
        return tasks

    def _list_files(self) -> list[DataFile]:
        deletes = _read_all_delete_files(self._io, [task for tasks in self._tasks.values() for task in tasks])

        def rows(task: FileScanTask) -> int:
            chunks = [chunk.cast(pa.int64()) for each in deletes.get(task.file.file_path, ()) for chunk in each.chunks]
            return int(task.file.record_count - pc.count_distinct(pa.chunked_array(chunks, pa.int64())).as_py())

        return [
            DataFile(
                location,
                tasks[0].file.file_size_in_bytes,
                sum(map(rows, tasks)),
                has_deletes=len(tasks) > 1 or bool(tasks[0].delete_files),
            )
            for location, tasks in self._tasks.items()
        ]

    def _history(self) -> Iterator[Commit]:
        """It follows the log of current snapshots, in which a rollback is a step of its own."""
        log, snapshot = list(self._metadata.snapshot_log), self._metadata.current_snapshot()
        while snapshot:
            when = log.pop().timestamp_ms if log and log[-1].snapshot_id == snapshot.snapshot_id else None
            follows = when is not None and bool(log) and log[-1].snapshot_id == snapshot.parent_snapshot_id
            parent = self._metadata.snapshot_by_id(log[-1].snapshot_id) if follows else None
            operation = snapshot.summary.operation if snapshot.summary and parent else None
            mark, record = f"{snapshot.snapshot_id} at {when}", _located(snapshot.manifest_list)
            added = partial(self._changed, snapshot, ManifestEntryStatus.ADDED)
            removed = partial(self._changed, snapshot, ManifestEntryStatus.DELETED)
            if operation not in (Operation.APPEND, Operation.REPLACE):
                yield Commit(mark, "other", record, added)
                return
            yield Commit(mark, "append" if operation is Operation.APPEND else "compaction", record, added, removed)
            snapshot = parent
        yield Commit(_NO_SNAPSHOT, "other", None, tuple)

    def _changed(self, snapshot: Snapshot, status: ManifestEntryStatus) -> list[str]:
        manifests = (each for each in snapshot.manifests(self._io) if each.added_snapshot_id == snapshot.snapshot_id)
        entries = (entry for each in manifests for entry in each.fetch_manifest_entry(self._io, discard_deleted=False))
        files = (entry.data_file for entry in entries if entry.status == status)
        return [_located(file.file_path) for file in files if file.content == DataFileContent.DATA]

    def _batches(self, columns: Sequence[str], files: Sequence[DataFile] | None) -> Iterator[pa.RecordBatch]:
        wanted = type(self._schema)(*(field for field in self._schema.fields if field.name in columns))
        scan = ArrowScan(self._metadata, self._io, wanted, AlwaysTrue())
        for file in self.files if files is None else files:
            tasks = self._tasks[file.location]
            # The public method reads all its files into memory at once.
            yield from scan._record_batches_from_scan_tasks_and_deletes(tasks, _read_all_delete_files(self._io, tasks))


@contextmanager
def open_catalog(name: str, properties: Mapping[str, str], secrets: Collection[str]) -> Iterator[Catalog]:
    """pyiceberg's catalog, which is not let create tables of its own."""
    with library_errors(f"The Iceberg catalog {name}", lambda: secrets):
        settings = {"init_catalog_tables": "false", "py-io-impl": f"{__name__}.CatalogFileIO", **properties}
        with load_catalog(name, **settings) as catalog:
            yield catalog


def require_right_name(catalog: Catalog) -> None:
    """A SQL catalog shows only the tables that were made under its name, and so seems empty under any other."""
    if (engine := getattr(catalog, "engine", None)) is None or catalog.list_namespaces():
        return
    with engine.connect() as connection:
        names = sorted(connection.exec_driver_sql("SELECT DISTINCT catalog_name FROM iceberg_tables").scalars())
    if names:
        found = f"The Iceberg catalog has no table under the name {catalog.name}, and has some under {', '.join(names)}"
        raise StoreError(f"{found}. Add `name: {names[0]}` to its properties in config/sources.yaml")


class CatalogFileIO(PyArrowFileIO):
    """Lets a catalog read a table's metadata with the same credentials and endpoint as its rows are read with."""

    def new_input(self, location: str) -> Any:
        return _file_io(store_of(_located(location), self.properties), self.properties).new_input(location)


def in_folder(folder: str) -> Iceberg:
    """The table in a folder, with no catalog to say which of its metadata files is the current one."""
    store = store_of(folder)
    with library_errors(folder, lambda: store.secrets):
        names, io = store.iceberg_metadata(folder), _file_io(store, {})

        def read(name: str) -> TableMetadata:
            return FromInputFile.table_metadata(io.new_input(f"{folder}/metadata/{name}"))

        numbers = {name: int(found[1]) if (found := _NUMBERED.match(name)) else -1 for name in names}
        counts, last = Counter(numbers.values()), max(names, key=numbers.__getitem__)
        entries = store.entries([f"{folder}/metadata/{name}" for name in names], f"{folder}/metadata")
        newest = max(entries, key=lambda location: entries[location].written).rpartition("/")[2]
        metadata = read(last)
        # A table that is dropped and made again leaves its files, and the new one's numbers start from 0.
        rivals = {newest, *(name for name in names if counts[numbers[name]] > 1)} - {last}
        if counts[numbers[last]] > 1 or any(read(name).table_uuid != metadata.table_uuid for name in rivals):
            raise StoreError(
                f"{folder} holds the metadata of several tables or of rival commits, and only its catalog knows which "
                "is current. Name the catalog in config/sources.yaml"
            )
        home = _located(metadata.location)
        if home != folder and (store.login() or Path(home).resolve() != Path(folder).resolve()):
            raise StoreError(f"{folder} is a copy of the Iceberg table at {home}, and lists that table's files")
        return Iceberg(metadata, {})
