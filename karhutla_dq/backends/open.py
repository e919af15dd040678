"""Opens a database by its URL, or by its name in config/sources.yaml."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from karhutla_dq.backends.copies import Copy, read_copy, write_parquet
from karhutla_dq.backends.remote import RemoteSource, driver
from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import quote, split_name
from karhutla_dq.project.sources import ONLY_ENGINES, SourceConfig, Url
from karhutla_dq.readers.load import Load


def connect(url: Url) -> RemoteSource:
    """Each engine's module is imported when it is needed."""
    module = import_module(f"karhutla_dq.backends.{url.engine}")
    source: RemoteSource = getattr(module, f"{str(url.engine).title()}Source")(url)
    return source


def open_catalog(name: str, config: SourceConfig) -> RemoteSource:
    place = f"config/sources.yaml: {name}"
    url = Url.parse(config.url, place)
    if url.engine is None:
        raise ConfigError(f"{place}: {ONLY_ENGINES}")
    if url.engine == "postgres" and config.catalog:
        raise ConfigError(f"{place}: PostgreSQL takes no catalog. Name the database in the url")
    source = connect(url)
    if not source.takes_rules:
        source.close()
        raise ConfigError(f"{place}: {url} does not run DuckDB in UTC, so it cannot be a catalog")
    catalog = config.catalog or ("spark_catalog" if url.engine == "spark" else None)
    source.catalog, source.prefix = name, (catalog,) if catalog else ()
    return source


@contextmanager
def read_url(load: Load, written: str, table: str | None) -> Iterator[Dataset]:
    url = Url.parse(written)
    load.label = f"{table} in {url}"
    if url.engine is None:
        driver("sqlalchemy", "sqlalchemy", url)
        from karhutla_dq.backends.alchemy import open_database

        with open_database(url) as database:
            yield read_copy(load, database.copy, _named(url, table, database.table_names))
        return
    with connect(url) as source:
        parts = _named(url, table, source.table_names)
        if source.takes_rules:
            yield source.dataset(source.require(parts), load.label)
        else:
            yield read_copy(load, lambda *arguments: _copy(source, *arguments), parts)


def _named(url: Url, table: str | None, table_names: Callable[[], list[str]]) -> tuple[str, ...]:
    if table is not None:
        return split_name(table)
    names = table_names()
    listed = f" It has: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}" if names else ""
    raise DataError(f"Name a table of {url} with --table (in Python, table=).{listed}")


def _copy(source: RemoteSource, parts: tuple[str, ...], wants: Callable[[str], bool], path: Path) -> Copy:
    """From a Flight SQL server of unknown dialect, in SQL that every one has."""
    relation = ".".join(map(quote, parts))
    try:
        empty: pa.Table = source.stream(f"SELECT * FROM {relation} WHERE 1 = 0").read_all()
        wanted = [name for name in empty.column_names if wants(name)] or empty.column_names[:1]
        write_parquet(source.stream(f"SELECT {', '.join(map(quote, wanted))} FROM {relation}"), path)
    except QueryError as error:
        raise DataError(f"{'.'.join(parts)} in {source.url} cannot be read: {error}") from None
    return Copy(empty.column_names)
