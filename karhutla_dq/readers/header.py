"""Finds the row of column names among the first rows of a CSV file or a sheet."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

from karhutla_dq.errors import DataError
from karhutla_dq.names import fold
from karhutla_dq.readers.load import Load, option
from karhutla_dq.readers.shapes import NULL_WORDS, Shape, shape_of
from karhutla_dq.readers.units import UNIT

Row = Sequence[str]

# How far down a header is looked for.
_REACH = 30
# What may be a column's name. A title is longer, or has a date or a year.
_NAME = re.compile(r"\S+|[^\s\d]+(?: [^\s\d]+){1,2}")


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def names_in(header: Row) -> list[str]:
    """The header's names, trimmed and in NFC: macOS stores an accent apart from its letter, and suites do not."""
    return [unicodedata.normalize("NFC", cell.replace("\0", "").strip()) for cell in header]


def find_header(load: Load, rows: Sequence[Row]) -> int:
    """The first row with text, unless that is plainly a title above a wider row of names."""
    start = load.read.skip_rows or 0
    used = [index for index in range(start, len(rows)) if filled(rows[index])][:_REACH]
    if not used:
        where = f" below line {start}" if start else ""
        raise DataError(f"{load.label} is empty{where}: it has not even a row of column names")
    if load.read.skip_rows is not None:
        return used[0]
    widest_above = 0
    for index in used:
        row, width = rows[index], filled(rows[index])
        named = _names_a_wanted_column(load, row)
        if 0 < widest_above < width and _only_names(row):
            # "Exported,2024-01-31" is a title if a blank row sets it apart. Names of groups leave gaps.
            title = widest_above == 1 or not filled(rows[index - 1])
            below = [rows[later] for later in used if later > index]
            gaps = len(rows[index - 1]) - widest_above
            groups = index == used[1] and gaps > 1 and bool(below) and not any(map(_only_names, below))
            if named or ((title or groups) and all(filled(later) <= width for later in below)):
                return index
        # pandas writes ",name" above an index and one column.
        if named or (len(row) == 2 and not row[0].strip()):
            break
        widest_above = max(widest_above, width)
    return used[0]


def refuse_data_as_header(load: Load, path: Path, rows: Sequence[Row]) -> None:
    """Refuses a file that seems to have no header, since its first row would be taken for the names."""
    header, below = rows[0], next(filter(filled, rows[1:]), ())
    if load.read.skip_rows is not None or _only_names(header) or _names_a_wanted_column(load, header):
        return
    # Dates or numbers may head columns too, but not columns of their own kind, with nothing else to tell them apart.
    pairs = [(shape_of(name), shape_of(cell)) for name, cell in zip(header, below, strict=False) if cell.strip()]
    typed = [(name, cell) for name, cell in pairs if cell is not Shape.OTHER]
    if any(name is cell for name, cell in typed) and not any(name is Shape.OTHER for name, _ in typed):
        raise DataError(
            f"{path} seems to start with a row of data. Add a row of column names above it. If it does hold the "
            f"names, give the number of rows above it, as in {option('skip_rows', '0')}."
        )


def last_header_row(load: Load, rows: Sequence[Row], header: int) -> int:
    return min(header + (load.read.header_rows or 1), len(rows)) - 1


def refuse_units_row(load: Load, path: Path, rows: Sequence[Row]) -> None:
    """Refuses a row of units below the header, which would count as data and turn numbers into text."""
    if load.read.header_rows or len(rows := list(filter(filled, rows[: _REACH + 1]))) < 2:
        return
    over_numbers: set[str] = set()
    over_text: set[str] = set()
    for index, cell in enumerate(map(str.strip, rows[0])):
        if cell.strip("-") and cell not in (*NULL_WORDS, *(load.read.null_values or ())) and cell[0] != "#":
            if shape_of(cell) is not Shape.OTHER:
                return
            below = [shape_of(row[index]) for row in rows[1:] if filled(row[index : index + 1])]
            (over_numbers if 2 * below.count(Shape.OTHER) < len(below) else over_text).add(cell)
    # Words that we do not know count if several stand over numbers, and the row has no name or code of its own.
    telling = over_text if len(over_numbers) > 1 and not all(map(UNIT.fullmatch, over_numbers)) else over_numbers
    if over_numbers and all(map(UNIT.fullmatch, telling)):
        raise DataError(
            f"{path}: the row below the column names seems to hold units, such as {min(over_numbers)!r}. Leave it out "
            f"with {option('header_rows', '2')}, or keep it as data with --header-rows 1."
        )


def refuse_name_as_title(load: Load, path: Path, rows: Sequence[Row], header: int) -> None:
    """Refuses `name` above `Doe, John`, which may be a title above two columns or one column that lacks quotes."""
    above = list(dropwhile(lambda row: not row, rows[:header]))
    if load.read.skip_rows is not None or load.read.delimiter or {len(row) for row in above} != {1}:
        return
    below = list(filter(filled, rows[header + 1 :][:_REACH]))
    like_header = 2 * sum(map(_only_names, below)) >= len(below)
    if like_header and _NAME.fullmatch(above[0][0].strip()) and not _names_a_wanted_column(load, rows[header]):
        raise DataError(
            f"{path}: {above[0][0]!r} may be a title, or the name of one column whose values lack quotes. If it is a "
            f"title, give {option('skip_rows', str(header))}. If the file has one column, give --delimiter tab."
        )


def _only_names(row: Row) -> bool:
    """True if the row holds only words and years, and at least one word."""
    words = sum(shape_of(cell) is Shape.OTHER for cell in row)
    years = sum(len(cell) == 4 and cell.startswith(("19", "20")) and cell.isdigit() for cell in row)
    return words > 0 and words + years == filled(row)


def _names_a_wanted_column(load: Load, row: Row) -> bool:
    return any(fold(name) in (load.columns or ()) for name in names_in(row))
