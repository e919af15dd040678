"""The time zones of timestamp columns. Arrow and Parquet data name them, and DuckDB drops them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from karhutla_dq.names import fold


def zones_in(fields: Iterable[Any]) -> dict[str, str]:
    """Each zone by its Arrow field's folded name, which is dotted within a struct. Zones that differ are all listed."""
    import pyarrow as pa

    found, pending = defaultdict(set), list(fields)
    for field in pending:
        if pa.types.is_struct(field.type):
            pending += field.flatten()
        elif pa.types.is_timestamp(field.type):
            found[fold(field.name)].add(field.type.tz or "no zone")
    return {name: " and ".join(sorted(zones)) for name, zones in found.items()}


def zones_in_parquet(paths: Sequence[Path]) -> dict[str, str]:
    import pyarrow.parquet as pq

    return zones_in(field for path in paths for field in pq.read_schema(path))
