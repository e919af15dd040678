"""One version of a lake table, whatever its format: what identifies its rows, and how they are read."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count, islice, starmap
from typing import Literal, NamedTuple

import pyarrow as pa

from karhutla_dq.backends.lake.store import Entry, Store, StoreError
from karhutla_dq.errors import KarhutlaError

BATCH_ROWS = 65_536
REMEMBERED_TABLES = 128
"""Of how many tables a process keeps the list of files, until their next commit."""
_MOST_APPENDS = 1000


@dataclass(frozen=True)
class DataFile:
    location: str
    size: int
    rows: int
    """Less those that are marked as deleted."""
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict, hash=False)
    """The values of partition columns that the file itself lacks."""
    has_deletes: bool = False


class Commit(NamedTuple):
    mark: str
    """No other commit of the table has it."""
    kind: Literal["append", "compaction", "other"]
    record: str | None
    """The file that was written when it was made, after its data files."""
    added: Callable[[], Collection[str]]
    """Gives the locations of the data files that it added."""
    removed: Callable[[], Collection[str]] = tuple


class Contents(NamedTuple):
    """What a verdict is bound to. A compaction leaves it as it is."""

    id: str
    rows: int


@contextmanager
def library_errors(label: str, secrets: Callable[[], Collection[str]]) -> Iterator[None]:
    """Turns whatever a lake's library raises into `StoreError`, with no secret in it."""
    try:
        yield
    except KarhutlaError:
        raise
    except Exception as error:
        detail = str(error)
        for secret in sorted(filter(None, secrets()), key=len, reverse=True):
            detail = detail.replace(secret, "***")
        raise StoreError(f"{label} cannot be read ({type(error).__name__})", " ".join(detail.split())[:400]) from None


class LakeTable(ABC):
    """It stays at the version at which it was opened."""

    format: Literal["delta", "iceberg"]
    id: str
    """A table that is made again repeats its version numbers, but not its id."""
    version: str
    schema: pa.Schema
    schema_id: str
    """It differs for a column that was dropped and added again, though its name and type are the same."""

    def __init__(self, location: str, store: Store) -> None:
        self.location = location
        self.store = store
        self._read_commits: list[Commit] = []

    @abstractmethod
    def at(self, version: str) -> "LakeTable":
        """The same table at an earlier version. Raises StoreError if the table's log no longer has it."""

    @abstractmethod
    def _list_files(self) -> list[DataFile]: ...

    @abstractmethod
    def _history(self) -> Iterator[Commit]:
        """The commits that led to this version, newest first, with no gap. One that is not known is `other`."""

    @abstractmethod
    def _batches(self, columns: Sequence[str], files: Sequence[DataFile] | None) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def stores_plainly(self, column: str, stored: pa.Field) -> bool:
        """True if a data file's field of the column's name is that column."""

    @property
    def reads_single_files(self) -> bool:
        """False if `read` can give only the whole table."""
        return True

    @cached_property
    def files(self) -> list[DataFile]:
        with self.errors():
            return self._list_files()

    @cached_property
    def contents(self) -> Contents:
        """It reads no row. Raises StoreError if a data file is missing, or is not the one that was committed."""
        with self.errors():
            return self._contents_at(0, self.files)

    @property
    def exact_version(self) -> str:
        """As a load records it."""
        return f"{self.version} of {self.format} table {self.id}, contents {self.contents.id[:32]}"

    def read(self, columns: Sequence[str], files: Sequence[DataFile] | None = None) -> Iterator[pa.RecordBatch]:
        """These columns of the table's rows, or of some files' rows, in no certain order."""
        schema = pa.schema([self.schema.field(name) for name in columns])
        expected, rows = self.contents.rows if files is None else sum(file.rows for file in files), 0
        with self.errors():
            for batch in self._batches(columns, files):
                rows += batch.num_rows
                yield batch.select(columns).cast(schema)
        if rows != expected:
            raise StoreError(f"{self.location} gave {rows:,} rows, though its log counts {expected:,}")
        self.require_same_files()

    def appended_since(self, is_wanted: Callable[[Contents], bool]) -> list[DataFile] | None:
        """The files that were added after the wanted contents, if nothing else has happened since."""
        if is_wanted(self.contents):
            return []
        older, newer = {file.location: file for file in self.files}, []
        with self.errors():
            for back in range(_MOST_APPENDS if self.reads_single_files else 0):
                commit = self._commit(back)
                if commit.kind != "append" or not (added := set(commit.added())) <= older.keys():
                    break
                newer += [older.pop(location) for location in sorted(added)]
                if is_wanted(self._contents_at(back + 1, older.values())):
                    return None if any(file.has_deletes for file in newer) else newer
        return None

    def require_same_files(self) -> None:
        """Raises StoreError if a data file has been written or removed since the table was opened."""
        with self.errors():
            if self.entries != self.store.entries(self.entries, self.location):
                raise StoreError(f"A data file of {self.location} was replaced or vacuumed while it was read")

    def errors(self) -> AbstractContextManager[None]:
        return library_errors(self.location, lambda: self.store.secrets)

    @cached_property
    def _commits(self) -> Iterator[Commit]:
        return self._history()

    def _commit(self, back: int) -> Commit:
        self._read_commits += islice(self._commits, max(back + 1 - len(self._read_commits), 0))
        return self._read_commits[back]

    @cached_property
    def entries(self) -> dict[str, Entry]:
        entries = self.store.entries([file.location for file in self.files], self.location)
        for file in self.files:
            if (entry := entries.get(file.location)) is None or entry.size != file.size:
                # A file's path may hold a partition's value.
                fault = "is gone: it was vacuumed or deleted" if entry is None else "is not the one that was committed"
                raise StoreError(f"A data file of version {self.version} of {self.location} {fault}", file.location)
        return entries

    def _written(self, commit: Commit) -> int:
        entry = self.store.entry(commit.record) if commit.record else None
        return entry.written if entry else 0

    def _contents_at(self, back: int, files: Collection[DataFile]) -> Contents:
        """The contents as they were that many commits ago, when the table had these files.

        A file that is replaced in place moves no version, so what the store knows of each file counts too. A
        compaction's files stand for those that it read, while those are still there and its own are not newer than it.
        """
        entries = {file.location: self.entries[file.location] for file in files}
        for commit in map(self._commit, count(back)):
            if commit.kind != "compaction":
                break
            added, removed, written = set(commit.added()), set(commit.removed()), self._written(commit)
            if any(location not in entries or entries[location].written > written for location in added):
                break
            if len(sources := self.store.entries(removed, self.location)) < len(removed):
                break
            entries = {location: entry for location, entry in entries.items() if location not in added} | sources
        rows = sum(file.rows for file in files)
        facts = [self.format, self.id, commit.mark, self.schema_id, rows, sum(starmap(_hashed, entries.items()))]
        return Contents(hashlib.sha256(json.dumps(facts).encode()).hexdigest(), rows)


@lru_cache(maxsize=2**17)
def _hashed(location: str, entry: Entry) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps([location, entry]).encode()).digest())
