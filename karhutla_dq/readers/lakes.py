"""Reads a Delta or Iceberg table by its folder, at the version that is current when it is opened."""

from dataclasses import replace
from functools import partial

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.lake.in_place import select_in_place
from karhutla_dq.backends.lake.open import open_folder
from karhutla_dq.backends.lake.scan import column_types, copy_rows
from karhutla_dq.backends.lake.table import LakeTable
from karhutla_dq.backends.source import Dataset, HashedFile, require_no_row_order
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import quote
from karhutla_dq.readers.load import LOADED, Load
from karhutla_dq.readers.paths import LakeFolder
from karhutla_dq.readers.zones import zones_in
from karhutla_dq.sql.nodes import Sql


def open_lake(lake: LakeFolder) -> LakeTable:
    return open_folder(lake.location, lake.format)


def as_loaded(table: LakeTable) -> tuple[HashedFile, ...]:
    """What a load records of the table."""
    size = sum(file.size for file in table.files)
    return (HashedFile(table.location.rpartition("/")[2], size, None, table.exact_version),)


def read_lake(load: Load, table: LakeTable) -> Dataset:
    if load.trailer:
        raise ConfigError(f"trailer is for the last line of a CSV file or a sheet, and {load.label} is a lake table")
    table.contents  # noqa: B018 (it raises if a data file is missing)
    types = column_types(load.connection, table)
    names = load.distinct_names(list(types))
    wanted = [name for name in names if load.wants(name)] or names[:1]
    if select := select_in_place(load.connection, table, {name: types[name] for name in wanted}, table.files):
        load.run(f"SET GLOBAL parquet_metadata_cache = true; CREATE VIEW {LOADED} AS {select}")
    else:
        load.bound_memory()  # The rows are stored, so that the table's library decodes them only once.
        copy_rows(load.connection, table, f"CREATE TABLE {LOADED} AS SELECT {', '.join(map(quote, wanted))}")
    source, zones = _Unordered(load.connection, private=True), partial(zones_in, table.schema)
    return replace(load.dataset(names, typed=True, types=types), source=source, zones=zones)


class _Unordered(DuckDBSource):
    def spell(self, select: Sql) -> str:
        require_no_row_order(select, "A lake table")
        return super().spell(select)
