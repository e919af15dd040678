"""Reads a Delta or Iceberg table by its folder, at the version that is current when it is opened."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.lake.open import open_folder
from karhutla_dq.backends.lake.scan import column_types, copy_rows
from karhutla_dq.backends.lake.store import LocalStore
from karhutla_dq.backends.lake.table import LakeTable
from karhutla_dq.backends.source import Dataset, HashedFile, require_no_row_order
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.load import LOADED, Load, file_list
from karhutla_dq.readers.paths import LakeFolder
from karhutla_dq.readers.zones import zones_in
from karhutla_dq.sql.nodes import Sql

_CONSTANTS, _FILE = "karhutla_constants", "karhutla file"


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
    if not _view_in_place(load, table, {name: types[name] for name in wanted}):
        load.bound_memory()  # The rows are stored, so that the table's library decodes them only once.
        copy_rows(load.connection, table, f"CREATE TABLE {LOADED} AS SELECT {', '.join(map(quote, wanted))}")
    source, zones = _Unordered(load.connection, private=True), partial(zones_in, table.schema)
    return replace(load.dataset(names, typed=True, types=types), source=source, zones=zones)


def _view_in_place(load: Load, table: LakeTable, types: dict[str, str]) -> bool:
    """Lets DuckDB read the data files itself, which is faster, if they are local and hold just the table's rows."""
    files = table.files
    if not (files and table.reads_single_files and isinstance(table.store, LocalStore)):
        return False
    constant = [name for name in types if name in files[0].constants]
    stored = [name for name in types if name not in constant]
    if any(file.has_deletes for file in files) or not _all_store(table, stored):
        return False
    load.run("SET GLOBAL parquet_metadata_cache = true")
    paths = file_list(Path(file.location) for file in files)
    # Statistics leave NaN out, so a filter that trusted them would miss it.
    scan = f"read_parquet({paths}, union_by_name = true, can_have_nan = true, hive_partitioning = false)"
    found = {row[0]: row[1] for row in load.run(f"DESCRIBE FROM {scan}")}
    if any(found.get(name) != types[name] for name in stored) or "file_index" in map(fold, [*found, *types]):
        return False
    source = f"{scan} AS f"
    if constant:
        values = {name: pa.array(file.constants[name] for file in files) for name in constant}
        typed = {name: column.cast(table.schema.field(name).type) for name, column in values.items()}
        load.connection.from_arrow(pa.table({**typed, _FILE: range(len(files))})).to_table(_CONSTANTS)
        source += f" JOIN {_CONSTANTS} AS c ON f.file_index = c.{quote(_FILE)}"
    columns = ", ".join(f"{'c' if name in constant else 'f'}.{quote(name)}" for name in types)
    load.run(f"CREATE VIEW {LOADED} AS SELECT {columns} FROM {source}")
    return True


def _all_store(table: LakeTable, columns: Sequence[str]) -> bool:
    """True if each data file holds each of the columns under its present name, and none is nested."""
    for file in table.files:
        fields = {field.name: field for field in pq.read_schema(file.location)}
        for name in columns:
            field = fields.get(name)
            if field is None or pa.types.is_nested(field.type) or not table.stores_plainly(name, field):
                return False
    return True


class _Unordered(DuckDBSource):
    def spell(self, select: Sql) -> str:
        require_no_row_order(select, "A lake table")
        return super().spell(select)
