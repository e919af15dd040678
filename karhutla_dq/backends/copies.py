"""Copies tables out of a database that rules cannot be pushed down to.

The copy is a temporary Parquet file, written a batch at a time, so a longer table needs no more memory.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.backends.remote import driver
from karhutla_dq.project.sources import Url


class Copy(NamedTuple):
    names: list[str]
    """The names of all the table's columns, copied or not."""
    types: Mapping[str, str] = {}
    """The declared type of each column that the file holds in a wider one."""
    typed: bool = True
    """False if a value did not fit its column's type, so that the column was copied as text."""


@runtime_checkable
class Copyable(Protocol):
    def table_names(self) -> list[str]: ...

    def copy(self, parts: tuple[str, ...], wants: Callable[[str], bool], path: Path) -> Copy:
        """Writes the wanted columns of the table of that name to a Parquet file."""
        ...


def open_database(url: Url) -> AbstractContextManager[Copyable]:
    """Connects through SQLAlchemy, which is an optional extra."""
    driver("sqlalchemy", "sqlalchemy", url)
    from karhutla_dq.backends import alchemy

    return alchemy.open_database(url)


def write_parquet(rows: pa.RecordBatchReader, path: Path) -> None:
    with pq.ParquetWriter(path, rows.schema, use_dictionary=False) as writer:
        for batch in rows:
            writer.write_batch(batch)
