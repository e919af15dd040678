"""Reads Parquet files where they lie: each query fetches only its own columns."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import duckdb

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.folders import folder_columns, keys_and_values
from karhutla_dq.readers.load import Load, file_list
from karhutla_dq.readers.paths import Files
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.zones import zones_in_parquet
from karhutla_dq.sql.conversions import NUMBERS, would_change
from karhutla_dq.sql.kinds import kind_of

# Each query parses a shorter footer again. A database that has cached one cannot serve the next reading.
_LONG_FOOTER = 2**16


def read_parquet(load: Load, found: Files) -> Dataset:
    """Folders named `key=value` below the one that the user named become columns."""
    files = file_list(found.paths)
    if len(found.paths) > 1 or _footer_bytes(found.paths[0]) > _LONG_FOOTER:
        load.run("SET GLOBAL parquet_metadata_cache = true")
    partitions = folder_columns(load, found)
    # Statistics leave NaN out, so a filter that trusted them would miss it.
    options = f"union_by_name = true, can_have_nan = true, hive_partitioning = {bool(partitions)}"
    if partitions:
        options += ", hive_types = {" + ", ".join(f"{literal(key.name)}: '{key.type}'" for key in partitions) + "}"
    scan = f"read_parquet({files}, {options})"
    try:
        types = {row[0]: row[1] for row in load.run(f"DESCRIBE FROM {scan}")}
        # DuckDB numbers a name that repeats. One file with no such name holds just the columns that were described.
        stems = {fold(name.rpartition("_")[0]) for name in types if name[-1:].isdigit()}
        numbered = not stems.isdisjoint(map(fold, types))
        layouts = _layouts(load, files) if partitions or numbered or len(found.paths) > 1 else {tuple(types)}
    except duckdb.Error as error:
        raise DataError(f"{load.label} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
    stored = {name for layout in layouts for name in load.distinct_names(layout)}
    if len(set(map(frozenset, layouts))) > 1:
        load.note("the files' columns differ, so a column is missing (NULL) in the rows of a file that lacks it")
    if len(found.paths) > 1:
        _refuse_rounding(load, files, types)
    # DuckDB also makes columns of such folders above the root, which are no part of the data.
    outer = {fold(key) for key, _ in keys_and_values(found.root.absolute())} - {
        *map(fold, stored),
        *(fold(key.name) for key in partitions),
    }
    kept = {name: kind for name, kind in types.items() if fold(name) not in outer}
    # Not a view where that can be avoided: binding one costs time for each column, in each query.
    relation = f"(SELECT {', '.join(map(quote, kept))} FROM {scan})" if outer else scan
    return Dataset(
        DuckDBSource(load.connection, private=True),
        relation,
        load.label,
        types=kept,
        zones=partial(zones_in_parquet, found.paths),
    )


def _footer_bytes(path: Path) -> int:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8))
        return int.from_bytes(file.read(4), "little")


def _refuse_rounding(load: Load, files: str, types: Mapping[str, str]) -> None:
    """Refuses numbers that would change in the files' common type, as a long ID does if another file has DOUBLE."""
    numbers = {fold(name): name for name, kind in types.items() if kind_of(kind) in NUMBERS and load.wants(name)}
    stored = f"SELECT name, duckdb_type, list(DISTINCT file_name) FROM parquet_schema({files}) GROUP BY ALL"
    for field, kind, paths in load.run(stored) if numbers else ():
        if (name := numbers.get(fold(field))) is None or kind in (None, types[name]):
            continue
        scan = f"read_parquet({file_list(map(Path, paths))}, union_by_name = true, hive_partitioning = false)"
        # The schema also lists the fields inside a struct, which may share a column's name.
        own = {fold(row[0]): row[1] for row in load.run(f"DESCRIBE FROM {scan}")}.get(fold(name), "")
        if kind_of(own) not in NUMBERS or own == types[name]:
            continue
        if load.run(f"SELECT 1 FROM {scan} WHERE {would_change(quote(name), own, types[name])} LIMIT 1"):
            raise DataError(
                f"{load.label}: column {name!r} is {own} in some files, and has values that would change in "
                f"{types[name]}, which the other files call for. Write all the files with one type."
            )


def _layouts(load: Load, files: str) -> set[tuple[str, ...]]:
    """The files' own names for their columns. A schema lists each column before the fields inside it."""
    nodes = "list((name, coalesce(num_children, 0)) ORDER BY column_id)"
    layouts = set()
    for (schema,) in load.run(f"SELECT DISTINCT {nodes} FROM parquet_schema({files}) GROUP BY file_name"):
        names, inside = [], 0
        for name, children in schema[1:]:
            names += [] if inside else [name]
            inside = max(inside - 1, 0) + children
        layouts.add(tuple(names))
    return layouts
