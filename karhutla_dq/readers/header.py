"""Finds the row of column names among the first rows of a CSV file or a sheet."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import dropwhile, islice
from pathlib import Path

from karhutla_dq.errors import DataError
from karhutla_dq.names import fold
from karhutla_dq.readers.cells import Content, Row, cells_at, content_of, filled, usual_content
from karhutla_dq.readers.load import Load, option
from karhutla_dq.readers.shapes import NULL_WORDS, Shape, shape_of
from karhutla_dq.readers.units import UNIT

# How far down a header is looked for.
_REACH = 60
_YEAR = re.compile(r"(?:19|20)\d\d")
# What may be a column's name. A title is longer, or has a date or a year.
_NAME = re.compile(r"\S+|[^\s\d]+(?: [^\s\d]+){1,2}")
# What a row of units says beside a bare unit: anything in brackets, a scale, or what is counted.
_UNIT_WORDS = re.compile(
    r"(?i)[(\[][^\d]*[)\]]|(?:.*\b)?(?:thousands?|millions?|billions?|ribu|juta|mili?[ay]a?r|per ?cent(?:age)?|persen"
    r"|dollars|euros|pounds|rupiah|tonnes|tons|persons|units|hours|days|years|number|index|mn|bn|mio)\b[^\d]*"
    r"|[^\d]*\b1?[,']?000s?\b[^\d]*|[^\d]*[$€£¥%°][^\d]*|[^\d]*\d{4} ?= ?100\)?"
)


def names_in(header: Row) -> list[str]:
    """The header's names, trimmed and in NFC: macOS stores an accent apart from its letter, and suites do not."""
    return [unicodedata.normalize("NFC", cell.replace("\0", "").strip()) for cell in header]


def _first_filled(rows: Sequence[Row], start: int) -> list[int]:
    return list(islice((index for index in range(start, len(rows)) if filled(rows[index])), _REACH))


def find_header(load: Load, rows: Sequence[Row]) -> int:
    """The first row with text, unless that is plainly a title above a wider row of names."""
    start = load.read.skip_rows or 0
    used = _first_filled(rows, start)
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
    return _below_notes(load, rows, used)


def _below_notes(load: Load, rows: Sequence[Row], used: Sequence[int]) -> int:
    """The first row that heads numbers or dates, if only narrower notes are above it. Otherwise the first row."""
    widest = max(filled(rows[index]) for index in used)
    widest_above = filled(rows[used[0]])
    for index in used[1:]:
        row = rows[index]
        if widest_above >= widest:
            break
        apart = not filled(rows[index - 1])
        wider = filled(row) > widest_above and (apart or 2 * widest_above <= widest or _is_caption(rows[index - 1]))
        if wider and 2 * filled(row) > widest:
            if _heads_values(load, row, rows[index + 1 :]):
                return index
            break
        widest_above = max(widest_above, filled(row))
    return used[0]


def _is_caption(row: Row) -> bool:
    """True for a note such as `Currency:`, `EUR`."""
    return any(cell.strip().endswith(":") for cell in row)


def _heads_values(load: Load, row: Row, below: Sequence[Row]) -> bool:
    """True if there are columns of numbers or dates below the row, and it holds names or periods above them."""
    below = list(filter(filled, below[:_REACH]))
    heads, names = [], []
    for index, cell in enumerate(map(str.strip, row[:_REACH])):
        if cell and (usual := usual_content(below, index)) in (Content.NUMBER, Content.DATE):
            is_year = bool(_YEAR.fullmatch(cell)) and not all(map(_YEAR.fullmatch, cells_at(below, index)))
            heads.append((content_of(cell) is not usual or is_year) and cell not in NULL_WORDS)
            names.append(cell)
    return bool(heads) and all(heads) and not all(map(UNIT.fullmatch, names))


def refuse_notes_as_header(load: Load, path: Path, rows: Sequence[Row], header: int) -> None:
    """Refuses a header that may be the first of some notes: it names few columns, or other names follow a gap."""
    if load.read.skip_rows is not None or _names_a_wanted_column(load, rows[header]):
        return
    names = rows[header]
    used = _first_filled(rows, header + 1)
    widest = max((filled(rows[index]) for index in used), default=0)
    # A file with rows longer than its header gets a message of its own.
    few = 2 * filled(names) <= widest <= len(names) and bool(names[0].strip() or widest > 2)
    later = [index for index in used if filled(rows[index]) == widest] if few else []
    if not few:
        after_gap = [index for index in used[1:10] if not filled(rows[index - 1]) and _only_names(rows[index])]
        later = [
            index
            for index in after_gap
            if filled(rows[index]) >= widest
            and fold("".join(rows[index])) != fold("".join(names))
            and _heads_values(load, rows[index], rows[index + 1 :])
        ]
    if later:
        raise DataError(
            f"{path}: row {header + 1} may be the header, or a note above the table. Give the number of rows above "
            f"the header, as in {option('skip_rows', str(later[0]))}, or --skip-rows {header} if it is the header."
        )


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
            if content_of(cell) is not Content.TEXT and cell != "000":
                return
            (over_text if usual_content(rows[1:], index) in (Content.TEXT, Content.NOTHING) else over_numbers).add(cell)
    # Words that we do not know count if several stand over numbers, and the row has no name or code of its own.
    unknown_units = len(over_numbers) > 1 and all(map(_is_unit, over_text))
    # Dashes alone stand for "no unit", or underline the names.
    dashes = {cell.strip() for cell in rows[0] if not "".join(rows[0]).strip("-=_ ") and len(rows[0]) > 1} - {""}
    if any(map(_is_unit, over_numbers)) or unknown_units or dashes:
        load.ask(
            f"{path}: the row below the column names seems to hold units, such as {min(over_numbers or dashes)!r}. "
            f"Leave it out with {option('header_rows', '2')}, or keep it as data with --header-rows 1.",
            header_rows=2,
        )


def _is_unit(cell: str) -> bool:
    return bool(UNIT.fullmatch(cell) or _UNIT_WORDS.fullmatch(cell))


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
    years = sum(bool(_YEAR.fullmatch(cell)) for cell in row)
    return words > 0 and words + years == filled(row)


def _names_a_wanted_column(load: Load, row: Row) -> bool:
    return any(fold(name) in (load.columns or ()) for name in names_in(row))
