"""A Delta Lake table, read by `deltalake`."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from karhutla_dq.backends.lake.store import Entry, Login, Store, StoreError, store_of
from karhutla_dq.backends.lake.table import BATCH_ROWS, REMEMBERED_TABLES, Commit, DataFile, LakeTable
from karhutla_dq.names import fold

_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}


@dataclass
class _Log:
    """A table's log, replayed up to one commit."""

    table: DeltaTable
    last: Entry | None = None
    files: list[DataFile] | None = None


@lru_cache(maxsize=REMEMBERED_TABLES)
def _last_replayed(location: str, login: Login | None) -> list[_Log]:
    """The place where a table's log is kept between calls."""
    return []


class Delta(LakeTable):
    format = "delta"

    def __init__(self, location: str, version: str | None = None) -> None:
        super().__init__(location, store_of(location))
        with self.errors():
            self._log = self._latest() if version is None else self._earlier(version)
            self._table = self._log.table
            metadata, schema = self._table.metadata(), self._table.schema()
            self.id, self.version = str(metadata.id), str(self._table.version())
            self.schema = pa.schema(
                field.remove_metadata().with_nullable(True) for field in pa.schema(schema.to_arrow())
            )
            self.schema_id = hashlib.sha256(
                json.dumps(json.loads(schema.to_json()), sort_keys=True).encode()
            ).hexdigest()
            self._is_mapped = metadata.configuration.get("delta.columnMapping.mode", "none").lower() != "none"
            self._other_features = sorted(set(self._table.protocol().reader_features or ()) - _KNOWN_FEATURES)
        if self._other_features:
            try:
                self._earlier(self.version).table.scan(columns=[])
            except Exception:
                features = ", ".join(self._other_features)
                raise StoreError(f"{location} uses a feature that deltalake cannot read, among: {features}") from None

    def _latest(self) -> _Log:
        """The log is replayed only if it has another last commit than when that was last done."""
        known = _last_replayed(self.location, self.store.login())
        for log in known[:1]:
            last, following = (self.store.entry(self._record(log.table.version() + step)) for step in (0, 1))
            if last and last == log.last and not following and log.files is not None:
                return log
        table = DeltaTable(self.location, storage_options=_storage_options(self.store))
        known[:] = [log := _Log(table, self.store.entry(self._record(table.version())))]
        return log

    def _earlier(self, version: str) -> _Log:
        try:
            return _Log(DeltaTable(self.location, int(version), _storage_options(self.store)))
        except DeltaError:
            raise StoreError(f"Version {version} of {self.location} is gone from the table's log") from None

    def _record(self, version: int) -> str:
        return f"{self.location}/_delta_log/{version:020}.json"

    def at(self, version: str) -> "Delta":
        return Delta(self.location, version)

    @property
    def reads_single_files(self) -> bool:
        return not (self._is_mapped or self._other_features)

    def stores_plainly(self, column: str, stored: pa.Field) -> bool:
        return self.reads_single_files

    def _list_files(self) -> list[DataFile]:
        if self._log.files is None:
            self._log.files = self._added_files(self._table)
        return self._log.files

    def _added_files(self, table: DeltaTable) -> list[DataFile]:
        actions = pa.table(table.get_add_actions())
        if not actions.num_rows:
            return []
        listed = actions.select(["path", "size_bytes", "num_records"]).to_pylist()
        nothing = [None] * len(listed)
        vectors = actions["deletion_vector"].to_pylist() if "deletion_vector" in actions.column_names else nothing
        partitions = actions["partition"] if "partition" in actions.column_names else nothing
        files = []
        for action, vector, partition in zip(listed, vectors, partitions, strict=True):
            location, rows = self._located(action["path"]), action["num_records"]
            if rows is None:  # A writer need not keep statistics.
                with self.store.open(location) as file:
                    rows = pq.read_metadata(file).num_rows
            deleted = vector["cardinality"] if vector else 0
            files.append(DataFile(location, action["size_bytes"], rows - deleted, dict(partition or {}), bool(vector)))
        return files

    def _located(self, path: str) -> str:
        """The log's paths are URIs, which may be relative to the table's folder."""
        scheme, _, rest = (path := unquote(path)).partition(":")
        if scheme in ("s3", "s3a", "file") and rest.startswith("/"):
            return "/" + rest.lstrip("/") if scheme == "file" else f"s3:{rest}"
        return path if path.startswith("/") else f"{self.location}/{path}"

    def _history(self) -> Iterator[Commit]:
        for version in range(int(self.version), -1, -1):
            record = self._record(version)
            if (text := self.store.read(record)) is None:
                yield Commit(str(version), "other", None, tuple)
                return
            actions = [action for line in text.splitlines() if line.strip() for action in json.loads(line).items()]
            changes = {kind for kind, facts in actions if facts is not None and _changes_data(kind, facts)}
            added, removed = (
                [self._located(facts["path"]) for kind, facts in actions if kind == wanted and facts]
                for wanted in ("add", "remove")
            )
            # A table that is restored from a backup keeps its id, and goes on to repeat its version numbers.
            mark = f"{version} {hashlib.sha256(text).hexdigest()}"
            if not changes:
                yield Commit(mark, "compaction", record, added.copy, removed.copy)
            else:
                yield Commit(mark, "append" if changes == {"add"} and not removed else "other", record, added.copy)

    def _batches(self, columns: Sequence[str], files: Sequence[DataFile] | None) -> Iterator[pa.RecordBatch]:
        if files is None:
            # A scan replays the log, which may have been cleaned up or edited since its files were listed.
            afresh = self._earlier(self.version).table
            if set(self._added_files(afresh)) != set(self.files):
                _last_replayed.cache_clear()
                raise StoreError(f"The log of {self.location} was rewritten while it was read")
            yield from pa.RecordBatchReader.from_stream(afresh.scan(columns=list(columns)))
        for file in files or ():
            yield from self._file_batches(columns, file)

    def _file_batches(self, columns: Sequence[str], file: DataFile) -> Iterator[pa.RecordBatch]:
        """deltalake cannot scan chosen files. A column that was added after the file was written is NULL in it."""
        with self.store.open(file.location) as opened:
            parquet = pq.ParquetFile(opened, coerce_int96_timestamp_unit="us")
            own = {fold(name): name for name in parquet.schema_arrow.names}
            stored = {name: own[fold(name)] for name in columns if fold(name) in own and name not in file.constants}
            for batch in parquet.iter_batches(BATCH_ROWS, columns=list(stored.values())):
                values = (
                    batch[stored[name]]
                    if name in stored
                    else pa.repeat(file.constants.get(name, self._nulls[name]), batch.num_rows)
                    for name in columns
                )
                yield pa.record_batch(list(values), names=list(columns))

    @cached_property
    def _nulls(self) -> dict[str, pa.Scalar]:
        return {field.name: pa.scalar(None, field.type) for field in self.schema}


def _changes_data(action: str, facts: Any) -> bool:
    if action in ("add", "remove"):
        return facts.get("dataChange") is not False
    return action not in ("commitInfo", "txn", "domainMetadata")


def _storage_options(store: Store) -> dict[str, str] | None:
    if not (login := store.login()):
        return None
    key, secret, token, region, endpoint = login
    options = {
        "aws_access_key_id": key,
        "aws_secret_access_key": secret,
        "aws_session_token": token,
        "aws_region": region,
        "aws_endpoint_url": endpoint,
        "aws_allow_http": "true" if endpoint and endpoint.startswith("http:") else None,
        "max_retries": "2",
        "connect_timeout": "5s",
    }
    return {name: value for name, value in options.items() if value}
