"""Reads CSV and TSV files.

DuckDB parses a regular file once, strictly, and never skips a row. A file that it refuses goes through Python's csv
module, which either writes a regular copy (of mixed line ends, say, or another encoding) or names the faulty line.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import duckdb

from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import DataError
from karhutla_dq.readers.decoding import MAX_ROW_BYTES, lines_of, wrong_encoding
from karhutla_dq.readers.grid import (
    DIALECT,
    SAMPLE_ROWS,
    Irregular,
    Part,
    above_footer,
    load_parts,
    table_at,
    write_rows,
)
from karhutla_dq.readers.header import Row, filled, find_header, last_header_row, refuse_name_as_title
from karhutla_dq.readers.load import Load
from karhutla_dq.readers.scratch import literal

# Several columns, every row as wide as the header, and nothing above it.
_PERFECT_FIT = (True, True, 0)


def read_delimited(load: Load, paths: Sequence[Path], *, tabs: bool) -> Dataset:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    parts: list[Part] = []
    for path in paths:
        parts.append(_look_at(load, path, [part.delimiter for part in parts[-1:]] or ["\t"] * tabs))
    semicolons = any(part.delimiter == ";" for part in parts)
    try:
        return load_parts(load, [part if part.regular else _regular_copy(load, part) for part in parts], semicolons)
    except Irregular:
        return load_parts(load, [_regular_copy(load, part) for part in parts], semicolons)


def _whole_lines(load: Load, path: Path) -> Iterator[str]:
    for number, line in enumerate(lines_of(load, path), 1):
        if len(line) == MAX_ROW_BYTES:
            raise DataError(f"{path}, line {number} is longer than {MAX_ROW_BYTES // 2**20} MiB, the limit for a row")
        yield line


def _look_at(load: Load, path: Path, likely: Sequence[str]) -> Part:
    lines = list(islice(_whole_lines(load, path), (load.read.skip_rows or 0) + SAMPLE_ROWS))
    if lines and "\0" in lines[0].strip("\0\r\n"):  # UTF-16 without its mark would pass for UTF-8
        raise wrong_encoding(load, str(path))
    delimiter = load.read.delimiter
    if lines and (declared := re.fullmatch(r'"?sep=([,;|\t])"?[,;\t]*\r?\n?', lines[0].lstrip("\ufeff"))):
        delimiter, lines[0] = delimiter or declared[1], "\n"
    return _lay_out(load, path, lines, delimiter or _delimiter(load, lines, likely))


def _delimiter(load: Load, lines: Sequence[str], likely: Sequence[str]) -> str:
    """Chooses the delimiter. DuckDB is asked three ways, since decimal commas, a title or a bad quote mislead one."""
    text = [line.rstrip("\r\n") + "\n" for line in lines[load.read.skip_rows :] if line.strip()]
    ways = ((text, "ignore_errors"), (text, "null_padding"), (text[:1], "ignore_errors"))
    fits = {}
    for proposed in chain(likely, (_sniffed(load, *way) for way in ways)):
        fits[proposed] = _fit(load, lines, proposed)
        if fits[proposed] == _PERFECT_FIT:
            break
    return max(fits, key=fits.__getitem__)


def _sniffed(load: Load, lines: Sequence[str], leniency: str) -> str:
    """The delimiter that DuckDB's sniffer finds. Its other findings are not used, since they would skip rows."""
    head = load.temporary_file()
    head.write_text("".join(lines), encoding="utf-8")
    sniff = f"sniff_csv({literal(head)}, all_varchar = true, {leniency} = true, {DIALECT})"
    try:
        return str(load.run(f"SELECT Delimiter FROM {sniff}")[0][0])
    except duckdb.Error:
        return ","


def _fit(load: Load, lines: Sequence[str], delimiter: str) -> tuple[bool, bool, int]:
    rows = [row for row, _ in _records(lines, delimiter)]
    at = find_header(load, rows)
    whole = rows[at:] if len(lines) < SAMPLE_ROWS else rows[at:-1]
    return len(rows[at]) > 1, all(len(row) == len(rows[at]) for row in whole if filled(row)), -at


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
    regular = countable and not spaced and not load.read.skip_footer and load.read.encoding in ("utf-8", "utf-8-sig")
    return replace(table_at(load, path, rows, at), delimiter=delimiter, skip=skip, spaced=spaced, regular=regular)


def _regular_copy(load: Load, part: Part) -> Part:
    return write_rows(load, part, _checked_rows(load, part, islice(_whole_lines(load, part.path), part.skip, None)))


def _checked_rows(load: Load, part: Part, lines: Iterable[str]) -> Iterator[Row]:
    width = len(part.names)
    named = max((index for index, name in enumerate(part.names, 1) if name not in part.unnamed), default=0)
    for line, row in above_footer(load, _numbered_rows(part, lines)):
        if row and len(row) != width and (len(row) < named or filled(row[width:])):
            raise DataError(
                f"{part.path}, line {line} has {len(row)} field{'s' * (len(row) > 1)}, but the header on line "
                f"{part.skip} has {width}. Mend the line: a value that holds {part.delimiter!r} needs quotes. Or say "
                "where the table lies, with --skip-rows, --skip-footer or --delimiter (read options of the same names)."
            )
        yield [*row[:width], *[""] * (width - len(row))]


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
