"""Reads CSV and TSV files.

DuckDB parses a regular file once, strictly, and never skips a row. A file that it refuses goes through Python's csv
module, which either writes a regular copy (of mixed line ends, say, or another encoding) or names the faulty line.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import DataError
from karhutla_dq.readers.cells import Row, filled
from karhutla_dq.readers.decoding import MAX_ROW_BYTES, lines_of, unpacked, wrong_encoding
from karhutla_dq.readers.footer import LAST_ROWS, above_footer, footer_height, refuse_notes
from karhutla_dq.readers.grid import (
    SAMPLE_ROWS,
    Irregular,
    Part,
    load_parts,
    table_at,
    write_rows,
)
from karhutla_dq.readers.header import find_header, last_header_row, refuse_name_as_title
from karhutla_dq.readers.load import Load

# Where two fit alike the earlier one wins, since values hold commas more often than they hold the others.
_DELIMITERS = "\t;|,"
_TAIL_BYTES = 2**15


def read_delimited(load: Load, paths: Sequence[Path], *, tabs: bool) -> Dataset:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    parts: list[Part] = []
    for path in paths:
        parts.append(_look_at(load, path, parts[-1].delimiter if parts else "\t" if tabs else None))
    semicolons = any(part.delimiter == ";" for part in parts)
    load.mixed_delimiters = semicolons and any(part.delimiter != ";" for part in parts)
    asked = len(load.questions)
    try:
        for part in parts:
            if part.regular:
                refuse_notes(load, part.path, len(part.names), _last_rows(load, part))
        return load_parts(load, [part if part.regular else _regular_copy(load, part) for part in parts], semicolons)
    except Irregular:
        del load.questions[asked:]
        return load_parts(load, [_regular_copy(load, part) for part in parts], semicolons)


def _last_rows(load: Load, part: Part) -> list[Row]:
    """The last rows of a regular file, found without reading the others."""
    with unpacked(load, part.path).open("rb") as file:
        start = file.seek(max(0, file.seek(0, io.SEEK_END) - _TAIL_BYTES))
        lines = file.read().splitlines(keepends=True)[part.skip :][-LAST_ROWS:]
    # A line starts a row if the quotes from there to the end are in pairs.
    quotes = sum(line.count(b'"') for line in lines)
    while lines and (quotes % 2 or start):
        quotes, start = quotes - lines.pop(0).count(b'"'), 0
    return [row for row, _ in _records([line.decode(errors="replace") for line in lines], part.delimiter)]


def _whole_lines(load: Load, path: Path) -> Iterator[str]:
    for number, line in enumerate(lines_of(load, path), 1):
        if len(line) == MAX_ROW_BYTES:
            raise DataError(f"{path}, line {number} is longer than {MAX_ROW_BYTES // 2**20} MiB, the limit for a row")
        yield line


def _look_at(load: Load, path: Path, likely: str | None) -> Part:
    lines = list(islice(_whole_lines(load, path), (load.read.skip_rows or 0) + SAMPLE_ROWS))
    if lines and "\0" in lines[0].strip("\0\r\n"):  # UTF-16 without its mark would pass for UTF-8
        raise wrong_encoding(load, str(path))
    delimiter = load.read.delimiter
    if lines and (declared := re.fullmatch(r'"?sep=([,;|\t])"?[,;\t]*\r?\n?', lines[0].lstrip("\ufeff"))):
        delimiter, lines[0] = delimiter or declared[1], "\n"
    return _lay_out(load, path, lines, delimiter or _delimiter(load, lines, likely))


def _delimiter(load: Load, lines: Sequence[str], likely: str | None) -> str:
    """The delimiter that splits the first lines most evenly. `likely` is the last file's, or that of the name."""
    text = "".join(lines)
    fits = {each: _fit(load, lines, each, likely) for each in _DELIMITERS if each in text}
    splitting = {each: fit for each, fit in fits.items() if fit}
    return max(splitting, key=splitting.__getitem__, default=likely or ",")


def _fit(load: Load, lines: Sequence[str], delimiter: str, likely: str | None) -> tuple[int, ...]:
    """How well the delimiter splits the lines, most telling measure first. Empty if it leaves the header whole."""
    rows = [row for row, _ in _records(lines, delimiter)]
    if not any(map(filled, rows[load.read.skip_rows :])):
        return ()
    at = find_header(load, rows)
    if (width := len(rows[at])) == 1:
        return ()
    widths = [len(row) for row in rows[at:] if filled(row)]
    # The last lines may be a footer, or a row that the sample cuts in two.
    whole = widths[: len(widths) - max(footer_height(load), len(lines) >= SAMPLE_ROWS)]
    even = [each == width or (each < width and load.read.pad_rows) for each in whole]
    return all(even), sum(even), -at, delimiter == likely, width


def _records(lines: Sequence[str], delimiter: str) -> list[tuple[Row, int]]:
    """Each row, and the line that it ends on."""
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        return [(row, reader.line_num) for row in reader]
    except csv.Error as error:
        raise DataError(f"Line {reader.line_num} cannot be read as CSV: {error}") from None


def _lay_out(load: Load, path: Path, lines: Sequence[str], delimiter: str) -> Part:
    records = _records(lines, delimiter)
    rows = [row for row, _ in records]
    at = find_header(load, rows)
    if delimiter != "\t":
        refuse_name_as_title(load, path, rows, at)
    last = last_header_row(load, rows, at)
    header, skip = rows[at], records[last][1]
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    # DuckDB counts the rows to skip in its own way where quotes or line ends are odd.
    above = lines[:skip]
    countable = skip == last + 1 and not any('"' in line for line in above[:-1])
    regular = countable and not spaced and not footer_height(load) and load.read.encoding in ("utf-8", "utf-8-sig")
    return replace(table_at(load, path, rows, at), delimiter=delimiter, skip=skip, spaced=spaced, regular=regular)


def _regular_copy(load: Load, part: Part) -> Part:
    return write_rows(load, part, _checked_rows(load, part, islice(_whole_lines(load, part.path), part.skip, None)))


def _checked_rows(load: Load, part: Part, lines: Iterable[str]) -> Iterator[Row]:
    width = len(part.names)
    named = max((index for index, name in enumerate(part.names, 1) if name not in part.unnamed), default=0)
    asked = False
    last: Row = ()
    for line, row in above_footer(load, part.path, width, _numbered_rows(part, lines)):
        if len(row) > width and filled(row[width:]):
            raise DataError(_wrong_width(load, part, line, row))
        if 0 < len(row) < named and not load.read.pad_rows and not asked:
            asked = True
            padding = "If rows leave out their empty last fields, give --pad-rows (read option pad_rows)."
            load.ask(f"{_wrong_width(load, part, line, row)} {padding}", **({"pad_rows": True} if row[1:] else {}))
        last = row
        yield [*row[:width], *[""] * (width - len(row))]
    if 0 < len(last) < named and load.read.pad_rows and not footer_height(load) and not _ends_its_line(load, part.path):
        raise DataError(
            f"{part.path} ends in the middle of a line that has too few fields, so it may have been cut short. "
            "Have it sent again. If it is whole, end its last line with a line break."
        )


def _ends_its_line(load: Load, path: Path) -> bool:
    return deque(lines_of(load, path), maxlen=1)[0].endswith(("\n", "\r"))


def _wrong_width(load: Load, part: Part, line: int, row: Row) -> str:
    unused = [key for key in ("skip_rows", "skip_footer", "delimiter") if getattr(load.read, key) is None]
    flags = ", ".join(f"--{key.replace('_', '-')}" for key in unused)
    return (
        f"{part.path}, line {line} has {len(row)} field{'s' * (len(row) > 1)}, but the header on line "
        f"{part.skip} has {len(part.names)}. Mend the line: a value that holds {part.delimiter!r} needs quotes."
        + (f" Or say where the table lies, with {flags} (read options of the same names)." if flags else "")
    )


def _numbered_rows(part: Part, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
    reader = csv.reader(lines, delimiter=part.delimiter, skipinitialspace=part.spaced, strict=True)
    line = part.skip + 1
    try:
        for row in reader:
            yield line, row if "".join(row).strip() else []
            line = part.skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{part.path}, line {line}: a quoted value is not closed where it should be ({error}). "
            'A quote inside a quoted value is written twice, as in "5"" nail".'
        ) from None
