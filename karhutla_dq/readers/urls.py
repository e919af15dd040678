"""Opens a table by its database's URL. Rules run there if they can, and otherwise on a copy of its columns."""

from collections.abc import Iterator
from contextlib import contextmanager

from karhutla_dq.backends.copies import Copyable
from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.open import connect
from karhutla_dq.backends.remote import RemoteSource, as_query_error
from karhutla_dq.backends.source import Dataset, require_no_row_order
from karhutla_dq.errors import DataError
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, quote, split_name
from karhutla_dq.project.sources import Url
from karhutla_dq.readers.load import LOADED, Load, file_list
from karhutla_dq.sql.nodes import BATCH, Sql


@contextmanager
def read_url(load: Load, written: str, table: str | None) -> Iterator[Dataset]:
    url = Url.parse(written)
    load.label = f"{table} in {url}"
    with connect(url) as database:
        if table is None:
            names = database.table_names()
            listed = f" It has: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}" if names else ""
            raise DataError(f"Name a table of {url} with --table (in Python, table=).{listed}")
        if isinstance(database, RemoteSource) and database.pushes_down:
            yield database.dataset(database.require(split_name(table)), load.label)
        else:
            assert isinstance(database, Copyable)
            yield _read_copy(load, database, split_name(table))


def _read_copy(load: Load, database: Copyable, parts: tuple[str, ...]) -> Dataset:
    load.bound_memory()
    copy = database.copy(parts, load.wants, path := load.temporary_file())
    load.run(f"CREATE VIEW {LOADED} AS FROM read_parquet({file_list([path])})")
    local = load.dataset(load.distinct_names(copy.names), typed=copy.typed)
    types = local.source.columns(local.relation) | dict(copy.types)
    return Dataset(_CopiedTables(load, database), local.relation, load.label, copy.typed, types)


class _CopiedTables(DuckDBSource):
    """The local database that holds the copy. Each other table that custom SQL names is copied whole."""

    def __init__(self, load: Load, database: Copyable) -> None:
        super().__init__(load.connection)
        self._load = load
        self._database = database
        self._copied: set[tuple[str, ...]] = set()

    def spell(self, select: Sql) -> str:
        require_no_row_order(select, "A database")
        return super().spell(select)

    def admit(self, sql: str) -> None:
        from karhutla_dq.sql.select import parse_select

        with as_query_error():
            for table in parse_select(sql).tables:
                if table.table != BATCH and table.key not in self._copied:
                    self._copy(table.catalog, table.schema, table.table)
                    self._copied.add(table.key)
        super().admit(sql)

    def _copy(self, catalog: str, schema: str, table: str) -> None:
        if catalog != DEFAULT_CATALOG:
            raise DataError(f"name {table} as table or schema.table")
        parts = (table,) if schema == DEFAULT_SCHEMA else (schema, table)
        self._database.copy(parts, lambda _: True, path := self._load.temporary_file())
        self.fetch(f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}")
        self.fetch(f"CREATE VIEW {quote(schema)}.{quote(table)} AS FROM read_parquet({file_list([path])})")
