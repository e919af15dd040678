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
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import TextIO

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.sources.header import Row, filled, find_header, names_in
from karhutla_dq.sources.load import LOADED, Load, file_list, option
from karhutla_dq.sources.scratch import literal
from karhutla_dq.sources.source import Dataset
from karhutla_dq.sources.values import TEXT, guess, held_to, refuse_null_words, settle, without_null_values

MAX_ROW_BYTES = 16 * 2**20
SAMPLE_ROWS = 300

_DIALECT = "quote = '\"', escape = '\"', comment = ''"
# What `surrogateescape` makes of a byte that the encoding does not allow.
_UNDECODED = re.compile("[\udc80-\udcff]")
_BLANK_ROW = "karhutla blank row"


@dataclass(frozen=True)
class Part:
    """One file, and how its table lies in it."""

    path: Path
    names: tuple[str, ...]
    unnamed: tuple[str, ...]
    sample: Sequence[Row]
    delimiter: str = ","
    skip: int = 0
    """The lines above the first row of data."""
    spaced: bool = False
    """A space follows each delimiter."""
    regular: bool = True
    """As far as the first lines show, DuckDB can read it as it is."""


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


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
    except _Irregular:
        return load_parts(load, [_regular_copy(load, part) for part in parts], semicolons)


def _look_at(load: Load, path: Path, tabs: bool) -> Part:
    with open_text(load, path) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_ROW_BYTES), ""), (load.read.skip_rows or 0) + SAMPLE_ROWS))
    if lines and len(lines[0]) == MAX_ROW_BYTES:
        raise DataError(f"{path}, line 1 is longer than {MAX_ROW_BYTES // 2**20} MiB, the limit for a row")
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
    sniff = f"sniff_csv({literal(head)}, all_varchar = true, {leniency} = true, {_DIALECT})"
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
    regular = countable and not spaced and load.read.encoding in ("utf-8", "utf-8-sig")
    return replace(table_at(load, path, rows, at), delimiter=delimiter, skip=skip, spaced=spaced, regular=regular)


def table_at(load: Load, path: Path, rows: Sequence[Row], header: int) -> Part:
    if load.read.skip_rows is None and any(map(filled, rows[:header])):
        load.note(f"took row {header + 1} as the header, and the text above it as a title")
    written = names_in(rows[header])
    written[0] = written[0].lstrip("\ufeff")
    names = load.distinct_names(written)
    unnamed = tuple(name for name, given in zip(names, written, strict=True) if not given)
    return Part(path, tuple(names), unnamed, rows[header + 1 : header + SAMPLE_ROWS])


def _regular_copy(load: Load, part: Part) -> Part:
    with open_text(load, part.path) as file:
        return write_rows(load, part, _checked_rows(load, part, islice(file, part.skip, None)))


def write_rows(load: Load, part: Part, rows: Iterable[Row]) -> Part:
    copy = load.temporary_file()
    with copy.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return replace(part, path=copy, delimiter=",", skip=0)


def _checked_rows(load: Load, part: Part, lines: Iterable[str]) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=part.delimiter, skipinitialspace=part.spaced, strict=True)
    width = len(part.names)
    named = max(index for index, name in enumerate(part.names, 1) if name not in part.unnamed)
    line = part.skip + 1
    try:
        for row in reader:
            text = "".join(row)
            if not text.strip():
                row = []
            elif len(row) != width and (len(row) < named or filled(row[width:])):
                raise DataError(
                    f"{part.path}, line {line} has {len(row)} fields, but the header on line {part.skip} has {width}. "
                    f"Mend the line: a value that holds {part.delimiter!r} needs quotes. If that is not the header or "
                    "the delimiter, give --skip-rows or --delimiter (read options skip_rows and delimiter)."
                )
            if not text.isascii() and _UNDECODED.search(text):
                for name, cell in zip(part.names, row, strict=False):
                    if load.wants(name) and _UNDECODED.search(cell):
                        raise wrong_encoding(load, f"{part.path}, line {line}, column {name!r}", cell)
            yield row[:width] + [""] * (width - len(row))
            line = part.skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{part.path}, line {line}: a quoted value is not closed where it should be ({error}). "
            'A quote inside a quoted value is written twice, as in "5"" nail".'
        ) from None


class _Irregular(DataError):
    """DuckDB's parser refused the file."""


def load_parts(load: Load, parts: Sequence[Part], semicolons: bool = False) -> Dataset:
    spelled: dict[str, str] = {}
    for name in (name for part in parts for name in part.names):
        spelled.setdefault(fold(name), name)
    names = list(spelled.values())
    if any(len(part.names) != len(names) for part in parts):
        load.note("the files' columns differ, so a column is missing (NULL) in the rows of a file that lacks it")
    unnamed = [name for name in names if any(name in part.unnamed for part in parts)]
    samples = {name: [row[i] for row in parts[0].sample if len(row) > i] for i, name in enumerate(parts[0].names)}
    kinds = {
        name: guess(load, name, samples.get(name, ()), semicolons=semicolons)
        for name in names
        if load.wants(name) or name in unnamed
    }
    try:
        _fill(load, parts, names, kinds)
    except duckdb.ConversionException:
        kinds = {name: TEXT if kind == TEXT else None for name, kind in kinds.items()}
        _fill(load, parts, names, kinds)
    _drop_blank_rows(load, only_trailing=len(names) == 1)
    for name in unnamed:
        if not load.run(f"SELECT 1 FROM {LOADED} WHERE {quote(name)} IS NOT NULL LIMIT 1"):
            names.remove(name)
    wanted = list(filter(load.wants, names))
    refuse_null_words(load, [name for name in wanted if kinds[name] == TEXT])
    for name in wanted:
        if kinds[name] is None:
            settle(load, name, semicolons=semicolons)
    return load.dataset(names, typed=False)


def _fill(load: Load, parts: Sequence[Part], names: Sequence[str], kinds: dict[str, str | None]) -> None:
    scans = []
    for (columns, delimiter, skip, zipped), alike in groupby(
        parts, lambda part: (part.names, part.delimiter, part.skip, is_gzip(part.path))
    ):
        schema = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in columns)
        scans.append(
            f"FROM read_csv({file_list(part.path for part in alike)}, auto_detect = false, header = false, "
            f"columns = {{{schema}}}, delim = {literal(delimiter)}, skip = {skip}, {_DIALECT}, strict_mode = true, "
            f"compression = '{'gzip' if zipped else 'none'}', hive_partitioning = false, "
            f"max_line_size = {MAX_ROW_BYTES}, buffer_size = {MAX_ROW_BYTES})"
        )
    values = [f"coalesce({', '.join(map(quote, names))}) IS NULL AS {quote(_BLANK_ROW)}"]
    for name, kind in kinds.items():
        value = without_null_values(load, quote(name))
        values.append(f"{held_to(kind, value) if kind and kind != TEXT else value} AS {quote(name)}")
    try:
        load.run(f"CREATE TABLE {LOADED} AS SELECT {', '.join(values)} FROM ({' UNION ALL BY NAME '.join(scans)})")
    except (duckdb.InvalidInputException, duckdb.IOException) as error:
        raise _Irregular(f"{load.label} cannot be read: {str(error).splitlines()[0]}") from None


def _drop_blank_rows(load: Load, only_trailing: bool) -> None:
    """In a file of one column, a blank line is how a missing value is written."""
    blank = quote(_BLANK_ROW)
    last = f" AND rowid > (SELECT coalesce(max(rowid), -1) FROM {LOADED} WHERE NOT {blank})" if only_trailing else ""
    [(dropped,)] = load.run(f"DELETE FROM {LOADED} WHERE {blank}{last}")
    if dropped:
        load.note(f"left out {dropped:,} blank row{'s' * (dropped > 1)}")
