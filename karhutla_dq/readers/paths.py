"""Finds the files that a path, a folder or a pattern stands for, and their type."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from karhutla_dq.backends.lake.store import Denied, LocalStore, store_of
from karhutla_dq.errors import DataError
from karhutla_dq.names import did_you_mean, is_s3
from karhutla_dq.project.read_options import FileType, ReadOptions
from karhutla_dq.readers.load import option

_ENDINGS: dict[FileType, tuple[str, ...]] = {
    "csv": (".csv", ".txt", ".psv"),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "json": (".json", ".jsonl", ".ndjson"),
    "xlsx": (".xlsx", ".xlsm"),
    "duckdb": (".duckdb", ".ddb", ".db"),
}
WITH_TRAILER = ("csv", "tsv", "xlsx")
"""The types of file that can end in a trailer."""
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}

# A mistyped URL or connection string is taken for a path, and must not be repeated in a message.
_SECRET = re.compile(r":.*@|(?i:password|pwd|token|secret)\s*=")


@dataclass(frozen=True)
class Files:
    paths: list[Path]
    type: FileType
    root: Path
    """The deepest folder that the user spelled out."""
    left_out: list[Path]
    """The files that match too, but are of another type."""

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


@dataclass(frozen=True)
class LakeFolder:
    location: str
    format: str


def type_by_ending(path: Path) -> FileType | None:
    name = (path.stem if path.suffix.lower() in COMPRESSIONS else path.name).lower()
    return next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), None)


def matching_paths(target: Path) -> list[Path]:
    """The files of a path, folder or pattern. A name that exists is never taken for a pattern."""
    if target.is_dir():
        return _walk(target)
    if target.exists():
        return [target]
    root = _root(target)
    found = [root / match for match in sorted(glob.glob(str(target.relative_to(root)), root_dir=root, recursive=True))]  # noqa: PTH207
    return list(dict.fromkeys(path for match in found for path in (_walk(match) if match.is_dir() else [match])))


def _root(target: Path) -> Path:
    return target if target.is_dir() else next(folder for folder in target.parents if folder.is_dir())


def _walk(folder: Path) -> list[Path]:
    """The files under a folder, but for what writers keep beside the data."""
    paths = []
    for entry in sorted(folder.iterdir()):
        if not is_beside_data(entry.name, is_folder=entry.is_dir()):
            paths += _walk(entry) if entry.is_dir() else [entry]
    return paths


def is_beside_data(name: str, *, is_folder: bool) -> bool:
    """True for what writers keep beside the data: _SUCCESS, .crc and ~$ lock files."""
    return name.startswith((".", "_", "~$")) and not (is_folder and "=" in name)


def lake_folder(target: str) -> LakeFolder | None:
    """The Delta or Iceberg table whose own folder this is, if any."""
    if "://" in target and not is_s3(target):
        return None
    folder = target.rstrip("/") if is_s3(target) else os.path.realpath(os.path.expanduser(target))  # noqa: PTH111
    try:
        name = store_of(folder).lake_format(folder) if target else None
    except Denied:  # Such credentials may still read one object.
        return None
    return LakeFolder(folder, name) if name in ("Delta", "Iceberg") else None


def may_be_of_lake(path: Path) -> bool:
    return type_by_ending(path) in ("parquet", "json", None)


def inside_lake_table(folder: object, name: str) -> DataError:
    remedy = "Name that folder, and nothing above or below it"
    if name == "Hudi":
        remedy = "Read it with a library for Hudi, and validate or load that frame"
    return DataError(f"{folder} is a table in the {name} format, whose files also hold deleted rows. {remedy}.")


def _refuse_lake_tables(paths: list[Path]) -> None:
    """Refuses a lake table's files. Only the table's log says which of their rows still count."""
    own = (path.resolve() for path in paths if path.is_dir() or may_be_of_lake(path))
    nearest = {path if path.is_dir() else path.parent for path in own}
    for folder in sorted({folder for each in nearest for folder in (each, *each.parents)}):
        if name := LocalStore().lake_format(str(folder)):
            raise inside_lake_table(folder, name)


def find_files(text: str, read: ReadOptions) -> Files:
    if scheme := re.match(r"(\w+)://", text):
        raise DataError(f"A {scheme[1]}:// URL cannot be read. Give a file, s3://, a DuckDB connection or a frame.")
    target = Path(text).expanduser()
    # Unlike Path's methods, these do not raise on a long name.
    if _SECRET.search(text) and not os.path.exists(target) and not glob.glob(str(target), recursive=True):  # noqa: PTH110, PTH207
        raise DataError("The target is neither a file nor a URL such as postgresql://user:${PASSWORD}@host/database")
    paths = matching_paths(target) if text else []
    _refuse_lake_tables(paths or [target] * os.path.isdir(text))  # noqa: PTH112
    if not paths:
        if text and target.is_dir():
            raise DataError(f"The folder {text} has no files")
        near = did_you_mean(target.name, os.listdir(target.parent)) if target.parent.is_dir() else ""  # noqa: PTH208
        raise DataError(f"No file matches {text}.{near}" if "*" in text else f"{text} does not exist.{near}")
    files = of_one_type(text, paths, read, _root(target))
    for path in files.paths:
        if not path.is_file():
            raise DataError(f"{path} is not a regular file. Save its contents to a file, and validate that.")
    return files


def of_one_type(text: str, paths: list[Path], read: ReadOptions, root: Path) -> Files:
    """Those of the paths that will be read. `text` is what the user named."""
    kinds = {path: type_by_ending(path) for path in paths}
    kind = read.file_type or _only_type(text, set(kinds.values()))
    kind = "json" if kind == "jsonl" else kind
    others = []
    if len(paths) > 1 and kind in kinds.values():
        others = [path for path in paths if kinds[path] != kind]
        paths = [path for path in paths if kinds[path] == kind]
    return Files(paths, kind, root, others)


def _only_type(target: str, kinds: set[FileType | None]) -> FileType:
    known = sorted(kind for kind in kinds if kind)
    if len(known) == 1:
        return known[0]
    cause = f"holds files of several types ({', '.join(known)})" if known else "has no ending that tells its type"
    raise DataError(f"{target} {cause}. Give {option('file_type', 'csv')}, or another of: {', '.join(_ENDINGS)}.")
