"""Reads CSV and TSV files.

DuckDB parses a regular file once, strictly, and never skips a row. A file that it refuses goes through Python's csv
module, which either writes a regular copy (of mixed line ends, say, or another encoding) or names the faulty line.
"""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.sources.grid import (
    DIALECT,
    MAX_ROW_BYTES,
    SAMPLE_ROWS,
    Irregular,
    Part,
    above_footer,
    is_gzip,
    load_parts,
    table_at,
    write_rows,
)
from karhutla_dq.sources.header import Row, filled, find_header
from karhutla_dq.sources.load import Load, option
from karhutla_dq.sources.scratch import literal
from karhutla_dq.sources.source import Dataset

# What `surrogateescape` makes of a byte that the encoding does not allow.
_UNDECODED = re.compile("[\udc80-\udcff]")


@contextmanager
def open_text(load: Load, path: Path) -> Iterator[TextIO]:
    encoding = "utf-8-sig" if load.read.encoding == "utf-8" else load.read.encoding
    opener = gzip.open if is_gzip(path) else open
    try:
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            yield file
    except UnicodeError:
        raise wrong_encoding(load, str(path)) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is not a whole gzip file: {error}") from None


def wrong_encoding(load: Load, place: str, text: str = "") -> DataError:
    byte = _UNDECODED.search(text)
    found = f" (it has the byte {ord(byte[0]) - 0xDC00:#04x})" if byte else ""
    return DataError(
        f"{place} is not text in {load.read.encoding}{found}. Name the file's encoding with "
        f"{option('encoding', 'cp1252')}: Excel on Windows writes cp1252, or utf-16 for its Unicode text."
    )


def read_delimited(load: Load, paths: Sequence[Path], *, tabs: bool) -> Dataset:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    parts = [_look_at(load, path, tabs) for path in paths]
    semicolons = any(part.delimiter == ";" for part in parts)
    try:
        return load_parts(load, [part if part.regular else _regular_copy(load, part) for part in parts], semicolons)
    except Irregular:
        return load_parts(load, [_regular_copy(load, part) for part in parts], semicolons)


def _look_at(load: Load, path: Path, tabs: bool) -> Part:
    with open_text(load, path) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_ROW_BYTES), ""), (load.read.skip_rows or 0) + SAMPLE_ROWS))
    if long := [number for number, line in enumerate(lines, 1) if len(line) == MAX_ROW_BYTES]:
        raise DataError(f"{path}, line {long[0]} is longer than {MAX_ROW_BYTES // 2**20} MiB, the limit for a row")
    if lines and "\0" in lines[0].strip("\0\r\n"):
        raise wrong_encoding(load, str(path), lines[0])
    delimiter = load.read.delimiter
    if lines and (declared := re.fullmatch(r'"?sep=([,;|\t])"?[,;\t]*\r?\n?', lines[0].lstrip("\ufeff"))):
        delimiter, lines[0] = delimiter or declared[1], "\n"
    if delimiter:
        return _lay_out(load, path, lines, delimiter)
    # Decimal commas, a title and a broken quote each mislead one way of asking DuckDB, so it is asked in three.
    text = [line.rstrip("\r\n") + "\n" for line in lines[load.read.skip_rows :] if line.strip()]
    ways = ((text, "ignore_errors"), (text, "null_padding"), (text[:1], "ignore_errors"))
    proposed = dict.fromkeys(["\t"] * tabs + [_sniffed(load, *way) for way in ways])
    best = max(proposed, key=lambda candidate: _fit(load, lines, candidate))
    return _lay_out(load, path, lines, best)


def _sniffed(load: Load, lines: Sequence[str], leniency: str) -> str:
    """Only the delimiter is taken from DuckDB's sniffer: its other findings would skip rows that do not fit."""
    head = load.temporary_file()
    head.write_text("".join(lines), encoding="utf-8", errors="replace")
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
    header, skip = records[at]
    if _UNDECODED.search(text := "".join(header)):
        raise wrong_encoding(load, f"{path}, line {skip}", text)
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    # DuckDB counts the rows to skip in its own way where quotes or line ends are odd.
    above = lines[:skip]
    countable = skip == at + 1 and not any('"' in line for line in above[:-1])
    regular = countable and not spaced and not load.read.skip_footer and load.read.encoding in ("utf-8", "utf-8-sig")
    return replace(table_at(load, path, rows, at), delimiter=delimiter, skip=skip, spaced=spaced, regular=regular)


def _regular_copy(load: Load, part: Part) -> Part:
    with open_text(load, part.path) as file:
        return write_rows(load, part, _checked_rows(load, part, islice(file, part.skip, None)))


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
        if not (text := "".join(row)).isascii() and _UNDECODED.search(text):
            for name, cell in zip(part.names, row, strict=False):
                if load.wants(name) and _UNDECODED.search(cell):
                    raise wrong_encoding(load, f"{part.path}, line {line}, column {name!r}", cell)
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
