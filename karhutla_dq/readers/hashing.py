"""Hashes the files of a load, and fails the load if they change before its last row has been read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset, HashedFile
from karhutla_dq.disk import sha256
from karhutla_dq.errors import Code, DataError
from karhutla_dq.names import is_s3
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.readers.paths import Files, find_files, lake_folder

if TYPE_CHECKING:
    import pyarrow as pa


def hash_files(target: Path | str, read: ReadOptions) -> tuple[HashedFile, ...]:
    """The files that a load of this path, folder or pattern would read now, as it would record them.

    A lake table and an object in S3 are not read: they have a version, and no hash.
    """
    try:
        if lake := lake_folder(str(target)):
            from karhutla_dq.readers.lakes import as_loaded, open_lake

            return as_loaded(open_lake(lake))
        if is_s3(target):
            from karhutla_dq.readers.objects import find_objects

            return find_objects(str(target), read).versions
        return _hashed(find_files(str(target), read))
    except OSError as error:
        raise DataError(f"{error.filename or target} cannot be read: {error.strerror or error}") from None


def _stored(files: Files) -> list[Path]:
    """The files that hold the rows. DuckDB keeps a database's latest writes in a log beside it."""
    logs = [Path(f"{path}.wal") for path in files.paths if files.type == "duckdb"]
    return [*files.paths, *filter(Path.exists, logs)]


def _hashed(files: Files) -> tuple[HashedFile, ...]:
    return tuple(HashedFile(files.name_of(path), path.stat().st_size, sha256(path)) for path in _stored(files))


def _write_marks(files: Files) -> list[tuple[int, int, int]]:
    """What the file system notes of each file's last write. It shows a change that has been undone since."""
    return [(stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, _stored(files))]


class WatchedFiles:
    """The files of one load, as they were before any of them was read."""

    def __init__(self, target: str, read: ReadOptions, files: Files) -> None:
        self._target = target
        self._read = read
        self._marks = _write_marks(files)
        self._hashes = _hashed(files)

    def require_unchanged(self) -> None:
        try:
            now = find_files(self._target, self._read)
            # The hashes catch what the marks miss: a write in the same tick of the clock, or through mapped memory.
            unchanged = _hashed(now) == self._hashes and _write_marks(now) == self._marks
        except (DataError, OSError):
            unchanged = False
        if not unchanged:
            raise changed_in_load(self._target)

    def bind(self, dataset: Dataset) -> Dataset:
        return watched(dataset, self._hashes, self.require_unchanged)


def changed_in_load(target: str) -> DataError:
    return DataError(
        f"{target} changed while it was being loaded, so nothing was loaded. Load it again once it is "
        "whole. A sender should write a file under another name, and then rename it.",
        code=Code.FILE_CHANGED,
    )


def watched(dataset: Dataset, files: tuple[HashedFile, ...], require_unchanged: Callable[[], None]) -> Dataset:
    """The dataset with its files' hashes. A stream of its rows fails, and does not end, if they have changed."""
    assert isinstance(dataset.source, DuckDBSource)
    return replace(dataset, source=_WatchedSource(dataset.source, require_unchanged), files=files)


class _WatchedSource(DuckDBSource):
    """Checks the files at the end of each stream, since Parquet and DuckDB files are read only as it advances."""

    def __init__(self, source: DuckDBSource, require_unchanged: Callable[[], None]) -> None:
        super().__init__(source.connection, private=True)
        self._require_unchanged = require_unchanged

    def stream(self, sql: str) -> "pa.RecordBatchReader":
        import pyarrow as pa

        reader = super().stream(sql)

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from reader
            except OSError:
                self._require_unchanged()
                raise
            self._require_unchanged()

        return pa.RecordBatchReader.from_batches(reader.schema, batches())
