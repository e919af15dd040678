"""Turns the folders named `key=value` above a table's files into columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from karhutla_dq.names import fold
from karhutla_dq.readers.load import FILE_NUMBER, Load
from karhutla_dq.readers.paths import Files
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.shapes import Shape, shape_of

# Under these keys, 07 is 7. Under any other, such as branch, it is a code.
_CALENDAR_KEY = re.compile(r"(?i)(?:.*_)?(?:month|week|day|hour|minute|quarter|mm|dd|hh|bulan|tanggal|hari|jam)")
_MISSING = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")


@dataclass(frozen=True)
class FolderColumn:
    name: str
    type: str
    values: Sequence[str | None]
    """Its value for each file."""

    @property
    def sql(self) -> str:
        listed = ", ".join("NULL" if value is None else literal(value) for value in self.values)
        return f"CAST([{listed}] AS {self.type}[])[{FILE_NUMBER} + 1]"


def keys_and_values(folder: Path) -> list[tuple[str, str]]:
    return [(key, value) for key, found, value in (part.partition("=") for part in folder.parts) if found and key]


def folder_columns(load: Load, files: Files) -> list[FolderColumn]:
    """The columns of the folders below the one that the user named."""
    columns: dict[str, tuple[str, list[str | None]]] = {}
    for number, path in enumerate(files.paths):
        for key, value in keys_and_values(path.parent.relative_to(files.root)):
            if fold(key) not in columns:
                columns[fold(key)] = key, [None] * len(files.paths)
            columns[fold(key)][1][number] = None if value in _MISSING else unquote(value)
    return [FolderColumn(key, _type(load, key, set(filter(None, values))), values) for key, values in columns.values()]


def _type(load: Load, key: str, values: set[str]) -> str:
    if not values or load.keeps_as_text(key):
        return "VARCHAR"
    shapes = set(map(shape_of, values))
    padded = _CALENDAR_KEY.fullmatch(key) and all(re.fullmatch("[0-9]{1,3}", value) for value in values)
    if padded or shapes == {Shape.WHOLE}:
        return "BIGINT"
    kind = "DATE" if shapes == {Shape.DATE} else "TIMESTAMP" if shapes <= {Shape.DATE, Shape.TIMESTAMP} else "VARCHAR"
    [(fits,)] = load.run(f"SELECT {' AND '.join(f'try_cast({literal(v)} AS {kind}) IS NOT NULL' for v in values)}")
    return kind if fits else "VARCHAR"
