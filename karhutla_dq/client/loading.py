"""Fills a warehouse table from its file, its SQL, a staging database or a frame. Each load replaces it whole."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import duckdb

from karhutla_dq.backends.routing import read_select
from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.client import dbt_copies
from karhutla_dq.client.column_types import with_declared_types
from karhutla_dq.client.connection import Connection
from karhutla_dq.config_files import expand_variables
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import TableName, did_you_mean, is_s3
from karhutla_dq.project.project import Project
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.project.sources import SourceConfig
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.origins import BeginLoad, BuildTable, LoadClaim, LoadedFile
from karhutla_dq.protocol.tables import DescribeTable, SplitDone, SplitTable, TableState
from karhutla_dq.readers.open import open_dataset, open_for_load
from karhutla_dq.readers.paths import lake_folder, matching_paths

OpenStaging = Callable[[Path], AbstractContextManager[duckdb.DuckDBPyConnection]]


def table_state(connection: Connection, table: TableName) -> TableState:
    return connection.call(DescribeTable(table=table))


def split_table(connection: Connection, source: TableName, *, if_due: bool = False) -> SplitDone:
    """Rebuilds the tagged, valid and quarantine tables of a source. With `if_due`, only if they are stale."""
    return connection.call(SplitTable(table=source, if_due=if_due))


def load_table(project: Project, connection: Connection, table: TableName, open_staging: OpenStaging) -> TableState:
    """Loads a table as config/tables.yaml says. If that fails, the table stays as it was."""
    config = project.tables.get(table)
    place = f"config/tables.yaml: {table}"
    if config and config.sql:
        tables_read(config.sql, place)
        connection.call(BuildTable(table=table))
        return table_state(connection, table)
    if config and (config.file or config.duckdb):
        connection.call(BeginLoad(table=table))
    if config and config.file:
        path = locate(project, config.file, place)
        try:
            with open_for_load(path, config) as dataset:
                rows = with_declared_types(dataset, config.types, config.file).relation
                send(connection, table, dataset, rows, claim=claim_of(config, dataset))
        except (QueryError, OSError) as error:
            raise DataError(f"The source of {table} cannot be read: {error}") from None
        return table_state(connection, table)
    if config and config.duckdb:
        place = "config/project.yaml: dbt" if config.dbt else place
        if not isinstance(path := locate(project, config.duckdb.path, place), Path):
            raise ConfigError(f"{place}: duckdb takes a database on this machine, and not one in S3")
        try:
            with open_staging(path) as staging:
                files = (dbt_copies.expose(staging, path, project, config.dbt),) if config.dbt else ()
                claim = LoadClaim(options=config.load_options, files=files)
                name = dbt_copies.VIEW if config.dbt else config.duckdb.table
                return load_data(connection, table, staging, source_table=name, claim=claim, types=config.types)
        except duckdb.IOException as error:
            if "Could not set lock" not in str(error):
                raise
            problem = f"{config.duckdb.path} is locked by a program that has it open for writing"
            raise ConfigError(f"{place}: {problem}. Close that program, or load a copy") from None
    raise ConfigError(f"config/tables.yaml gives no file, sql or duckdb for {table}, so it cannot be loaded")


def load_data(
    connection: Connection,
    table: TableName,
    data: Any,
    *,
    source_table: str | None = None,
    read: ReadOptions | None = None,
    claim: LoadClaim | None = None,
    types: Mapping[str, str] | None = None,
) -> TableState:
    """Streams anything that `validate` can read into the table."""
    try:
        with open_dataset(data, source_table, read or ReadOptions()) as dataset:
            rows = with_declared_types(dataset, types, str(table)).relation if types else dataset.relation
            send(connection, table, dataset, rows, claim=claim)
    except (QueryError, OSError) as error:
        raise DataError(f"The source of {table} cannot be read: {error}") from None
    return table_state(connection, table)


def send(
    connection: Connection,
    table: TableName,
    dataset: Dataset,
    rows: str,
    replacing: str | None = None,
    claim: LoadClaim | None = None,
) -> None:
    """Uploads the relation `rows`. It replaces the rows that meet the condition `replacing`, or else the table."""
    # Without this, Arrow has no HUGEINT, UUID or TIMETZ, and such columns would change type on the way.
    dataset.source.fetch("SET arrow_lossless_conversion = true")
    reader = dataset.source.stream(f"SELECT * FROM {rows}")
    connection.ingest(table, reader, "create_append" if replacing else "replace", replacing, claim)


def claim_of(config: TableConfig, dataset: Dataset, day: str | None = None) -> LoadClaim:
    """What the warehouse records of a load from these files."""
    files = tuple(LoadedFile(**vars(file)) for file in dataset.files)
    return LoadClaim(files=files, options=config.load_options, day=day, tied_out=dataset.tied_out)


def tables_read(sql: str, place: str, sources: Mapping[str, SourceConfig] | None = None) -> frozenset[TableName]:
    """The tables behind a query in a config file, which must be one plain SELECT."""
    try:
        return read_select(sources or {}, sql).tables
    except DataError as error:
        raise ConfigError(f"{place}: {error}") from None


def path_of(project: Project, written: str, place: str) -> Path | str:
    """A path, or an `s3://` URL."""
    filled = expand_variables(written, place)
    return filled if is_s3(filled) else project.root / Path(filled).expanduser()


def has_files(path: Path | str) -> bool:
    if isinstance(path, Path):
        return bool(lake_folder(str(path)) or matching_paths(path))
    from karhutla_dq.readers.objects import matching_objects

    return bool(matching_objects(path)[1] or lake_folder(path))


def locate(project: Project, written: str, place: str, *, awaited: bool = False) -> Path | str:
    """The file, pattern or folder that tables.yaml names. It must exist, and lie outside the project's state."""
    path = path_of(project, written, place)
    if isinstance(path, Path) and path.resolve().is_relative_to(project.state):
        raise ConfigError(f"{place}: {written} is one of the warehouse's own files. To copy a table, use sql")
    if not has_files(path):
        if awaited:
            raise ConfigError(f"{written} has not arrived")
        neighbours = [file.name for file in path.parent.glob("*")] if isinstance(path, Path) else []
        raise ConfigError(f"{place}: no file matches {written}.{did_you_mean(Path(path).name, neighbours)}")
    return path
