"""Prints a query's rows. CSV and JSON stream; a table shows the first rows."""

import sys
from collections.abc import Callable
from itertools import islice

import click
import pyarrow as pa

from karhutla_dq.cli.output.words import printable
from karhutla_dq.readers.export import as_json, as_text, is_number, rows_in, write_csv

_TABLE_ROWS = 1000


def _print_table(reader: pa.RecordBatchReader) -> None:
    from rich.cells import cell_len

    rows = list(islice(rows_in(reader), _TABLE_ROWS + 1))
    lines = [[printable(as_text(value, "NULL")) for value in row] for row in [reader.schema.names, *rows[:_TABLE_ROWS]]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    numeric = [is_number(field.type) for field in reader.schema]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True)]
        click.echo("  ".join(cells).rstrip())
    if len(rows) > _TABLE_ROWS:
        click.echo(f"These are the first {_TABLE_ROWS:,} rows. --format csv or json prints them all.", err=True)


def _print_json(reader: pa.RecordBatchReader) -> None:
    names: dict[str, None] = {}
    for name in reader.schema.names:
        while name in names:  # a reader of JSON would keep only one of two equal keys
            name += "_"
        names[name] = None
    sys.stdout.write("[")
    for number, row in enumerate(rows_in(reader)):
        sys.stdout.write(("," if number else "") + "\n" + as_json(dict(zip(names, row, strict=True))))
    sys.stdout.write("\n]\n")


PRINTERS: dict[str, Callable[[pa.RecordBatchReader], None]] = {
    "table": _print_table,
    "csv": lambda reader: write_csv(reader, sys.stdout),
    "json": _print_json,
}
