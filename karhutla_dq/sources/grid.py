"""Loads rows of text, from CSV files or sheets, into one typed table."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.sources.header import Row, filled, names_in
from karhutla_dq.sources.load import LOADED, Load, file_list, option
from karhutla_dq.sources.scratch import literal
from karhutla_dq.sources.source import Dataset
from karhutla_dq.sources.values import TEXT, guess, is_bent, refuse_null_words, settle, without_null_values

MAX_ROW_BYTES = 16 * 2**20
SAMPLE_ROWS = 300
_SAMPLE_CELLS = 3000

DIALECT = "quote = '\"', escape = '\"', comment = ''"
# What a row is, if not plain data.
_KIND = quote("karhutla row")
_BLANK, _TOTALS = 1, 2
_TOTAL = "(?i)(?:(?:grand )?totals?|jumlah):? *"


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
    longest_row: int = 2**20
    """DuckDB gives each thread at least this many bytes, so only a copy is allowed the most."""


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def table_at(load: Load, path: Path, rows: Sequence[Row], header: int) -> Part:
    if load.read.skip_rows is None and any(map(filled, rows[:header])):
        load.note(f"took row {header + 1} as the header, and the text above it as a title")
    written = names_in(rows[header])
    written[0] = written[0].lstrip("\ufeff")
    names = load.distinct_names(written)
    unnamed = tuple(name for name, given in zip(names, written, strict=True) if not given)
    return Part(path, tuple(names), unnamed, rows[header + 1 :][: max(30, _SAMPLE_CELLS // len(names))])


def write_rows(load: Load, part: Part, rows: Iterable[Row]) -> Part:
    copy = load.temporary_file()
    with copy.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return replace(part, path=copy, delimiter=",", skip=0, longest_row=MAX_ROW_BYTES)


def above_footer(load: Load, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    """The numbered rows, less the last `skip_footer` of those that are not blank."""
    held: deque[tuple[int, Row]] = deque()
    with_text = 0
    for numbered in rows:
        held.append(numbered)
        with_text += any(numbered[1])
        while held and (with_text > (load.read.skip_footer or 0) or not any(held[0][1])):
            with_text -= any(held[0][1])
            yield held.popleft()


class Irregular(DataError):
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
    if misjudged := _fill(load, parts, names, kinds):
        kinds |= dict.fromkeys(misjudged)
        _fill(load, parts, names, kinds)
    _drop_blank_rows(load, only_trailing=len(names) == 1)
    if load.read.skip_footer is None and len(names) > 1:
        _refuse_totals(load)
    for name in unnamed:
        if not load.run(f"SELECT 1 FROM {LOADED} WHERE {quote(name)} IS NOT NULL LIMIT 1"):
            names.remove(name)
    wanted = list(filter(load.wants, names))
    refuse_null_words(load, [name for name in wanted if kinds[name] == TEXT])
    for name in wanted:
        if kinds[name] is None:
            settle(load, name, semicolons=semicolons)
    return load.dataset(names, typed=False)


def _fill(load: Load, parts: Sequence[Part], names: Sequence[str], kinds: dict[str, str | None]) -> list[str]:
    """Loads the columns in `kinds`, in one pass. Returns those that hold a value which their type does not."""
    first = quote(names[0])
    parsed = [
        f"CASE WHEN {first} >= 'G' AND regexp_full_match({first}, '{_TOTAL}') THEN {_TOTALS} "
        f"WHEN {first} IS NULL AND coalesce({', '.join(map(quote, names))}) IS NULL THEN {_BLANK} "
        f"ELSE 0 END::TINYINT AS {_KIND}"
    ]
    stored, bent = [_KIND], {}
    for index, (name, kind) in enumerate(kinds.items()):
        text, typed = f'"karhutla text {index}"', f'"karhutla value {index}"'
        value = without_null_values(load, quote(name))
        parsed.append(f"{value} AS {text}")
        if kind and kind != TEXT:
            parsed.append(f"try_cast({value} AS {kind}) AS {typed}")
            bent[name] = f'"karhutla bent {index}"'
            stored.append(f"{is_bent(kind, text, typed)} AS {bent[name]}")
        stored.append(f"{typed if name in bent else text} AS {quote(name)}")
    rows = f"SELECT {', '.join(parsed)} FROM ({' UNION ALL BY NAME '.join(_scans(parts))})"
    try:
        load.run(f"CREATE OR REPLACE TABLE {LOADED} AS SELECT {', '.join(stored)} FROM ({rows})")
    except (duckdb.InvalidInputException, duckdb.IOException) as error:
        raise Irregular(f"{load.label} cannot be read: {str(error).splitlines()[0]}") from None
    found = load.run(f"SELECT {', '.join(f'max({flag})' for flag in bent.values())} FROM {LOADED}")[0] if bent else ()
    return [name for name, any_bent in zip(bent, found, strict=True) if any_bent]


def _scans(parts: Sequence[Part]) -> Iterator[str]:
    for (columns, delimiter, skip, zipped, longest), alike in groupby(
        parts, lambda part: (part.names, part.delimiter, part.skip, is_gzip(part.path), part.longest_row)
    ):
        schema = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in columns)
        yield (
            f"FROM read_csv({file_list(part.path for part in alike)}, auto_detect = false, header = false, "
            f"columns = {{{schema}}}, delim = {literal(delimiter)}, skip = {skip}, {DIALECT}, strict_mode = true, "
            f"compression = '{'gzip' if zipped else 'none'}', hive_partitioning = false, "
            f"max_line_size = {longest}, buffer_size = {max(longest, 8 * 2**20)})"
        )


def _drop_blank_rows(load: Load, only_trailing: bool) -> None:
    """In a file of one column, a blank line is how a missing value is written."""
    blank = f"({_KIND} = {_BLANK})"
    last = f" AND rowid > (SELECT coalesce(max(rowid), -1) FROM {LOADED} WHERE NOT {blank})" if only_trailing else ""
    [(dropped,)] = load.run(f"DELETE FROM {LOADED} WHERE {blank}{last}")
    if dropped:
        load.note(f"left out {dropped:,} blank row{'s' * (dropped > 1)}")


def _refuse_totals(load: Load) -> None:
    """Taken for data, a row of totals doubles a sum and adds to the count."""
    totals = load.run(f"SELECT rowid FROM {LOADED} WHERE {_KIND} = {_TOTALS} LIMIT 2")
    if len(totals) == 1 and totals == load.run(f"SELECT max(rowid) FROM {LOADED}"):
        raise DataError(
            f"{load.label}: the last row seems to hold totals. Leave it out with {option('skip_footer', '1')}, "
            "or keep it as data with --skip-footer 0."
        )
