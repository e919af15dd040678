"""Turns what a user hands over (a path, a URL, a connection, a frame) into a Dataset."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.names import fold, is_s3, is_url
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.readers.folders import folder_columns
from karhutla_dq.readers.load import Load
from karhutla_dq.readers.paths import WITH_TRAILER, Files, find_files, lake_folder
from karhutla_dq.readers.questions import unanswered
from karhutla_dq.sql.kinds import Kind, kind_of

if TYPE_CHECKING:
    from karhutla_dq.project.tables import TableConfig

_DEFAULTS = ReadOptions.model_construct()


@contextmanager
def open_dataset(
    data: Any,
    table: str | None = None,
    read: ReadOptions = _DEFAULTS,
    columns: Collection[str] | None = None,
    as_written: Collection[str] = (),
    *,
    quiet: bool = False,
) -> Iterator[Dataset]:
    """The data, unchanged, as rows that SQL can read until the block ends.

    `columns` holds the folded names of the only columns whose values or types matter. The others are still listed.
    In a file with no types of its own, the columns in `as_written` stay text, as those in `read.text_columns` do.
    `quiet` is for a second reading, whose notes have been given.
    """
    is_path = isinstance(data, str | os.PathLike)
    label = os.fspath(data) if is_path else type(data).__name__
    with ExitStack() as stack:
        load = Load(stack, label, read, columns, frozenset(map(fold, (*read.text_columns, *as_written))), quiet)
        with _explained(load):
            if is_path and (lake := lake_folder(label)):
                from karhutla_dq.readers.lakes import open_lake, read_lake

                dataset = read_lake(load, open_lake(lake))
            elif is_s3(data):
                dataset = _read_objects(load, table)
            elif is_url(data):
                from karhutla_dq.readers.urls import read_url

                dataset = stack.enter_context(read_url(load, data, table))
            elif is_path:
                dataset = _read_files(load, find_files(label, read), table)
            else:
                dataset = _read_object(load, data, table)
        yield dataset


@contextmanager
def open_for_load(
    path: Path | str, config: "TableConfig", stored: Mapping[str, str] | None = None
) -> Iterator[Dataset]:
    """A table's files, read as config/tables.yaml says, with their hashes in `files`.

    `stored` has the types of the table that the rows will be added to.
    Take the rows through `dataset.source.stream`, which fails at its end if any file has changed meanwhile.
    """
    read = config.read
    kinds = {fold(name): kind_of(kind) for name, kind in {**(stored or {}), **config.types}.items()}
    # Today's codes may happen to be all digits.
    texts = {*map(fold, read.text_columns), *(name for name, kind in kinds.items() if kind is Kind.TEXT)}
    exact = {name for name, kind in kinds.items() if kind in (Kind.INTEGER, Kind.DECIMAL)}
    with ExitStack() as stack:
        load = Load(stack, str(path), read, None, texts, exact=exact, trailer=config.trailer)
        with _explained(load):
            dataset = _read_watched(load)
        yield dataset


def _read_watched(load: Load) -> Dataset:
    from karhutla_dq.readers.hashing import WatchedFiles, watched

    if lake := lake_folder(load.label):
        from karhutla_dq.readers.lakes import as_loaded, open_lake, read_lake

        table = open_lake(lake)
        return watched(read_lake(load, table), as_loaded(table), table.require_same_files)
    if is_s3(load.label):
        return _read_objects(load, None, hashed=True)
    files = find_files(load.label, load.read)
    before = WatchedFiles(load.label, load.read, files)
    try:
        return before.bind(_read_files(load, files, None))
    except Exception:
        before.require_unchanged()  # a file that is half written is not malformed
        raise


def _read_objects(load: Load, table: str | None, *, hashed: bool = False) -> Dataset:
    from karhutla_dq.readers.hashing import changed_in_load
    from karhutla_dq.readers.objects import find_objects, named_by_url

    objects = find_objects(load.label, load.read)
    files = objects.download(load)
    if hashed and find_objects(load.label, load.read) != objects:
        raise changed_in_load(load.label)
    with named_by_url(load), _with_our_errors(load):
        dataset = _read_files(load, files, table)
    return replace(dataset, files=objects.hashed(files)) if hashed else dataset


@contextmanager
def _explained(load: Load) -> Iterator[None]:
    """Ends a reading that met ambiguities with one error that asks about them all, and tells what stopped it."""
    try:
        with _with_our_errors(load):
            yield
    except DataError as error:
        if not load.questions or error.code is not Code.BAD_DATA:
            raise
        load.ask(str(error))
    if load.questions:
        raise unanswered(load.questions, load.read)


@contextmanager
def _with_our_errors(load: Load) -> Iterator[None]:
    """Turns the errors of DuckDB and of the system into ours."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise DataError(f"{load.label} needs more memory to be read. Raise KARHUTLA_MEMORY_LIMIT.") from None
    except (duckdb.Error, QueryError, UnicodeError) as error:
        raise DataError(f"{load.label} cannot be read: {str(error).splitlines()[0]}") from None
    except OSError as error:
        raise DataError(f"{error.filename or load.label} cannot be read: {error.strerror or error}") from None


def needs_scratch(data: Any) -> bool:
    """True if this data will be read in a scratch database."""
    return not is_url(data) and not isinstance(data, duckdb.DuckDBPyConnection)


# Each reader is imported when it is needed, since some bring pyarrow or calamine with them.
def _read_files(load: Load, files: Files, table: str | None) -> Dataset:
    if others := files.left_out:
        load.note(f"left out {len(others)} of its files that are not {files.type}, such as {others[0].name!r}")
    if load.trailer and files.type not in WITH_TRAILER:
        raise ConfigError(f"trailer is for the last line of a CSV file or a sheet, and {load.label} is {files.type}")
    if files.type not in ("parquet", "duckdb"):
        load.folder_columns = {column.name: column.sql for column in folder_columns(load, files)}
    match files.type:
        case "csv" | "tsv":
            from karhutla_dq.readers.delimited import read_delimited

            return read_delimited(load, files.paths, tabs=files.type == "tsv")
        case "json" | "jsonl":
            from karhutla_dq.readers.records import read_records

            return read_records(load, files.paths)
        case "xlsx":
            from karhutla_dq.readers.spreadsheet import read_workbooks

            return read_workbooks(load, files.paths, table)
        case "parquet":
            from karhutla_dq.readers.parquet import read_parquet

            return read_parquet(load, files)
        case "duckdb":
            from karhutla_dq.readers.databases import read_database

            if len(files.paths) > 1:
                raise DataError(f"{load.label} matches several DuckDB files. Name one of them.")
            return read_database(load, files.paths[0], table)


def _read_object(load: Load, data: Any, table: str | None) -> Dataset:
    if isinstance(data, duckdb.DuckDBPyConnection):
        from karhutla_dq.readers.databases import read_connection

        return read_connection(load, data, table)
    from karhutla_dq.readers.frames import read_frame

    return read_frame(load, data)
