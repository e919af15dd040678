"""Prints a query's rows. CSV and JSON stream; a table shows the first rows."""

import csv
import json
import math
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import click
import pyarrow as pa

from karhutla_dq.cli.output.printable import printable
from karhutla_dq.errors import DataError

_TABLE_ROWS = 1000
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def _print_table(reader: pa.RecordBatchReader) -> None:
    from rich.cells import cell_len

    rows = list(islice(_rows(reader), _TABLE_ROWS + 1))
    lines = [[printable(_text(value, "NULL")) for value in row] for row in [reader.schema.names, *rows[:_TABLE_ROWS]]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    numeric = [_is_number(field.type) for field in reader.schema]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True)]
        click.echo("  ".join(cells).rstrip())
    if len(rows) > _TABLE_ROWS:
        click.echo(f"These are the first {_TABLE_ROWS:,} rows. --format csv or json prints them all.", err=True)


def _print_csv(reader: pa.RecordBatchReader) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(map(_inert, reader.schema.names))
    numeric = [_is_number(field.type) for field in reader.schema]
    for row in _rows(reader):
        cells = (_text(value, "") for value in row)
        writer.writerow(cell if number else _inert(cell) for cell, number in zip(cells, numeric, strict=True))


def _print_json(reader: pa.RecordBatchReader) -> None:
    names: dict[str, None] = {}
    for name in reader.schema.names:
        while name in names:  # a reader of JSON would keep only one of two equal keys
            name += "_"
        names[name] = None
    sys.stdout.write("[")
    for number, row in enumerate(_rows(reader)):
        sys.stdout.write(("," if number else "") + "\n" + _json(dict(zip(names, row, strict=True))))
    sys.stdout.write("\n]\n")


def _rows(reader: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in reader:
        yield from zip(*map(_values, batch.schema.names, batch.columns), strict=True)


def _values(name: str, column: pa.Array) -> list[Any]:
    try:
        # Python's own dates hold neither nanoseconds nor years past 9999.
        dated = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type) or pa.types.is_time(column.type)
        values: list[Any] = (column.cast(pa.string()) if dated else column).to_pylist()
    except (pa.ArrowException, OverflowError, ValueError):
        raise DataError(f"Column {name!r} holds a value that cannot be printed. Cast it to VARCHAR") from None
    return values


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _text(value: Any, null: str) -> str:
    match value:
        case None:
            return null
        case pa.MonthDayNano(months, days, nanoseconds):
            return f"P{months}M{days}DT{Decimal(nanoseconds).scaleb(-9).normalize():f}S"
        case bool() | list() | tuple() | dict():
            return _json(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return "\\x" + value.hex()
    return str(value)


def _json(value: Any) -> str:
    """Unlike `json.dumps`, keeps every digit of a decimal, and writes NaN in a way that parsers take."""
    match value:
        case dict():
            return "{" + ", ".join(f"{_json(key)}: {_json(inner)}" for key, inner in value.items()) + "}"
        case list() | tuple() if not isinstance(value, pa.MonthDayNano):
            return "[" + ", ".join(map(_json, value)) + "]"
        case Decimal():
            return f"{value:f}"
    plain = value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return json.dumps(value if plain else _text(value, ""), ensure_ascii=False)


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts as a formula does."""
    return "'" + text if text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS) else text


PRINTERS: dict[str, Callable[[pa.RecordBatchReader], None]] = {
    "table": _print_table,
    "csv": _print_csv,
    "json": _print_json,
}
