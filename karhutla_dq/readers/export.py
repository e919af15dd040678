"""Writes rows out as text, with every digit kept, and with no text that a spreadsheet would run."""

import csv
import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TextIO

import pyarrow as pa

from karhutla_dq.errors import DataError

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def write_csv(reader: pa.RecordBatchReader, output: TextIO) -> None:
    writer = csv.writer(output)
    writer.writerow(map(inert, reader.schema.names))
    for batch in reader:
        writer.writerows(zip(*map(_cells, batch.schema.names, batch.columns), strict=True))


def _cells(name: str, column: pa.Array) -> list[Any]:
    """A column's values for the csv module. Numbers pass as they are, which is quicker."""
    values, kind = _values(name, column), column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return values
    if pa.types.is_decimal(kind):
        return [as_text(value, "") for value in values]
    if _is_dated(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return [text if not text or text[0].isalnum() else inert(text) for text in values]
    return [inert(as_text(value, "")) for value in values]


def rows_in(reader: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in reader:
        yield from zip(*map(_values, batch.schema.names, batch.columns), strict=True)


def _values(name: str, column: pa.Array) -> list[Any]:
    try:
        # Python's own dates hold neither nanoseconds nor years past 9999.
        values: list[Any] = (column.cast(pa.string()) if _is_dated(column.type) else column).to_pylist()
    except (pa.ArrowException, OverflowError, ValueError):
        raise DataError(f"Column {name!r} holds a value that cannot be printed. Cast it to VARCHAR") from None
    return values


def _is_dated(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def as_text(value: Any, null: str) -> str:
    match value:
        case None:
            return null
        case pa.MonthDayNano(months, days, nanoseconds):
            return f"P{months}M{days}DT{Decimal(nanoseconds).scaleb(-9).normalize():f}S"
        case bool() | list() | tuple() | dict():
            return as_json(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return "\\x" + value.hex()
    return str(value)


def as_json(value: Any) -> str:
    """Unlike `json.dumps`, keeps every digit of a decimal, and writes NaN in a way that parsers take."""
    match value:
        case dict():
            return "{" + ", ".join(f"{as_json(key)}: {as_json(inner)}" for key, inner in value.items()) + "}"
        case list() | tuple() if not isinstance(value, pa.MonthDayNano):
            return "[" + ", ".join(map(as_json, value)) + "]"
        case Decimal():
            return f"{value:f}"
    plain = value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return json.dumps(value if plain else as_text(value, ""), ensure_ascii=False)


def inert(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS) else text
