"""Loads rows of text, from CSV files or sheets, into one typed table."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import duckdb

from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.cells import Row, filled
from karhutla_dq.readers.decoding import MAX_ROW_BYTES, unpacked
from karhutla_dq.readers.header import (
    last_header_row,
    names_in,
    refuse_data_as_header,
    refuse_notes_as_header,
    refuse_units_row,
)
from karhutla_dq.readers.load import FILE_NUMBER, FILE_PATH, LOADED, Load, file_list, file_number, option
from karhutla_dq.readers.numbers import shows_decimal_comma
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.shapes import Shape, shape_of
from karhutla_dq.readers.totals import Totals
from karhutla_dq.readers.trailer import tie_out
from karhutla_dq.readers.values import (
    TEXT,
    cast_is_lossy,
    first_parsed_as,
    guess_type,
    infer_type,
    refuse_null_words,
    without_null_values,
)

SAMPLE_ROWS = 300
_SAMPLE_CELLS = 3000
# This many of the first names are enough to know the header again.
_TELLING_NAMES = 32
# One integer says, for this many columns, which of a row's values do not fit their types.
_FLAG_BITS = 30

_DIALECT = "quote = '\"', escape = '\"', comment = ''"
# What a row is, if not plain data.
_KIND = quote("karhutla row")
_DATA, _BLANK, _LABELLED, _NO_FIRST_CELL, _HEADER, _ODD_HEADER = range(6)
# Not `rowid`, which a column of that name would hide.
_NUMBERED = f"(SELECT {_KIND} AS kind, row_number() OVER () AS n FROM {LOADED})"


@dataclass(frozen=True)
class Part:
    """One file, and how its table lies in it."""

    path: Path
    names: tuple[str, ...]
    unnamed: tuple[str, ...]
    sample: Sequence[Row]
    bare: bool
    """Its header is one row, with no text above it."""
    delimiter: str = ","
    skip: int = 0
    """The lines above the first row of data."""
    spaced: bool = False
    """A space follows each delimiter."""
    regular: bool = True
    """As far as the first lines show, DuckDB can read it as it is."""
    copy: Path | None = None
    """Our rewritten copy of it. One thread reads that, since several can lose their place among quoted lines."""


def table_at(load: Load, path: Path, rows: Sequence[Row], header: int) -> Part:
    refuse_notes_as_header(load, path, rows, header)
    refuse_data_as_header(load, path, rows[header:])
    last, titled = last_header_row(load, rows, header), any(map(filled, rows[:header]))
    refuse_units_row(load, path, rows[last + 1 :])
    if load.read.skip_rows is None and titled:
        load.note(f"took row {header + 1} as the header, and the text above it as a title")
    written = names_in(rows[header])
    written[0] = written[0].lstrip("\ufeff")
    names = load.distinct_names(written)
    unnamed = tuple(name for name, given in zip(names, written, strict=True) if not given)
    sample = rows[last + 1 :][: max(30, _SAMPLE_CELLS // len(names))]
    return Part(path, tuple(names), unnamed, sample, bare=last == header and not titled)


def write_rows(load: Load, part: Part, rows: Iterable[Row]) -> Part:
    copy = load.temporary_file()
    with copy.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return replace(part, copy=copy, delimiter=",", skip=0)


class Irregular(DataError):
    """DuckDB's parser refused the file."""


def load_parts(load: Load, parts: Sequence[Part], semicolons: bool = False) -> Dataset:
    spelled: dict[str, str] = {}
    for name in (name for part in parts for name in part.names):
        spelled.setdefault(fold(name), name)
    names = list(spelled.values())
    if not (alike := all(len(part.names) == len(names) for part in parts)):
        load.note("the files' columns differ, so a column is missing (NULL) in the rows of a file that lacks it")
    unnamed = [name for name in names if any(name in part.unnamed for part in parts)]
    samples = {name: [row[i] for row in parts[0].sample if len(row) > i] for i, name in enumerate(parts[0].names)}
    load.decimal_commas = any(map(shows_decimal_comma, samples.values()))
    kinds = {
        name: guess_type(load, name, samples.get(name, ()), semicolons=semicolons)
        for name in names
        if load.wants(name) or name in unnamed
    }
    # A repeat of the header breaks any column's type, so it need not be looked for until one is broken.
    typed = any(kind not in (None, TEXT) for kind in kinds.values())
    would_show = typed and alike and all(shape_of(name) is Shape.OTHER for name in names)
    totals = Totals(load, names, len(parts[0].names), parts[0].sample)
    if misjudged := _fill(load, parts, names, kinds, totals, seek_header=not would_show):
        kinds |= dict.fromkeys(misjudged)
        _fill(load, parts, names, kinds, totals, seek_header=True)
    alone = load.run(f"SELECT 1 FROM {LOADED} WHERE ({totals.has_word_alone(kinds)}) AND {_KIND} < {_HEADER} LIMIT 1")
    if alone or load.run(f"SELECT 1 FROM {LOADED} WHERE {_KIND} <> {_DATA} LIMIT 1"):
        _drop_totals(load, parts, totals, word_alone=bool(alone))
        _drop_headers(load)
        _drop_blank_rows(load, only_trailing=len(names) == 1)
    totals.drop_by_figures(kinds, by_file=len(parts) > 1)
    _drop_columns(load, [_KIND, *[FILE_NUMBER] * (len(parts) > 1 and not load.numbers_files)])
    for name in unnamed:
        if not load.run(f"SELECT 1 FROM {LOADED} WHERE {quote(name)} IS NOT NULL LIMIT 1"):
            names.remove(name)
    wanted = list(filter(load.wants, names))
    refuse_null_words(load, [name for name in wanted if kinds[name] == TEXT])
    for name in wanted:
        if kinds[name] is None:
            infer_type(load, name, semicolons=semicolons)
    # An open question leaves the figures in doubt, so it is asked before they are compared.
    tied_out = () if load.questions else tie_out(load, [part.path for part in parts], names)
    return replace(load.dataset(names, typed=False), tied_out=tied_out)


def _fill(
    load: Load,
    parts: Sequence[Part],
    names: Sequence[str],
    kinds: dict[str, str | None],
    totals: Totals,
    *,
    seek_header: bool,
) -> list[str]:
    """Loads the columns in `kinds`, in one pass. Returns those that hold a value which their type does not."""
    first, filled_first = quote(names[0]), f"coalesce({', '.join(map(quote, names))})"
    by_first_cell = (
        f"CASE WHEN {totals.is_labelled(kinds)} THEN {_LABELLED} WHEN {first} IS NOT NULL THEN {_DATA} "
        f"WHEN {filled_first} IS NULL THEN {_BLANK} ELSE {_NO_FIRST_CELL} END"
    )
    as_header = _header_again(parts) if seek_header else "NULL"
    parsed = [f"coalesce({as_header}, {by_first_cell})::TINYINT AS {_KIND}"]
    stored, lossy = [_KIND], {}
    if numbered := load.numbers_files or len(parts) > 1:
        parsed.append(FILE_NUMBER)
        stored.append(FILE_NUMBER)
    for index, (name, kind) in enumerate(kinds.items()):
        text, typed = f'"karhutla text {index}"', f'"karhutla value {index}"'
        value = without_null_values(load, quote(name))
        parsed.append(f"{value} AS {text}")
        if kind and kind != TEXT:
            parsed.append(f"try_cast({value} AS {first_parsed_as(kind)}) AS {typed}")
            lossy[name] = cast_is_lossy(kind, text, typed)
        stored.append(f"{f'CAST({typed} AS {kind})' if name in lossy else text} AS {quote(name)}")
    checked = list(lossy)
    flags = {f'"karhutla lossy {at}"': checked[at : at + _FLAG_BITS] for at in range(0, len(checked), _FLAG_BITS)}
    for flag, group in flags.items():
        bits = " | ".join(f"(CAST({lossy[name]} AS INTEGER) * {2**bit})" for bit, name in enumerate(group))
        stored.append(f"{bits} AS {flag}")
    rows = f"SELECT {', '.join(parsed)} FROM ({_scan(load, parts, numbered=numbered)})"
    try:
        load.run(f"CREATE OR REPLACE TABLE {LOADED} AS SELECT {', '.join(stored)} FROM ({rows})")
    except (duckdb.InvalidInputException, duckdb.IOException, duckdb.NotImplementedException) as error:
        raise Irregular(f"{load.label} cannot be read: {str(error).splitlines()[0]}") from None
    if not flags:
        return []
    [found] = load.run(f"SELECT {', '.join(f'coalesce(bit_or({flag}), 0)' for flag in flags)} FROM {LOADED}")
    _drop_columns(load, flags)
    groups = zip(flags.values(), found, strict=True)
    return [name for group, lost in groups for bit, name in enumerate(group) if lost >> bit & 1]


def _drop_columns(load: Load, columns: Iterable[str]) -> None:
    """Drops columns of our own, so that rules can read the table with no view. A table must keep one column."""
    for column in list(columns)[: len(load.loaded_types()) - 1]:
        load.run(f"ALTER TABLE {LOADED} DROP {column}")


def _header_again(parts: Sequence[Part]) -> str:
    """SQL: the kind of a row that holds the column names, as joined files and paged reports have. Else NULL."""
    shared = set.intersection(*({fold(name) for name in part.names if name not in part.unnamed} for part in parts))
    if not (names := [name for name in parts[0].names if fold(name) in shared][:_TELLING_NAMES]):
        return "NULL"
    # Comparing with a constant is nearly free, and keeps the real test from all but a few rows.
    hints = [(name, names[0]) for name in names]
    hints += [(names[-1], spell(names[-1])) for spell in (str, str.lower, str.upper, " {}".format)]
    hinted = " OR ".join(f"{quote(name)} = {literal(text)}" for name, text in dict.fromkeys(hints))
    cells = f"""[lower(trim(cell, ' "\ufeff')) FOR cell IN [{", ".join(map(quote, names))}]]"""
    header = f"[lower(cell) FOR cell IN [{', '.join(map(literal, names))}]]"
    # One name, or letters such as a,b, may well be values too.
    plain = len(names) > 1 and max(map(len, names)) > 1 and all(part.bare for part in parts)
    return (
        f"CASE WHEN {hinted} THEN CASE WHEN {plain} AND {cells} = {header} THEN {_HEADER} "
        f"WHEN list_has_all({cells}, {header}) THEN {_ODD_HEADER} END END"
    )


def _drop_headers(load: Load) -> None:
    """Drops exact repeats of the header. One with a title, units or another order is refused."""
    if load.read.header_rows != 1 and (
        found := load.run(f"SELECT n FROM {_NUMBERED} WHERE kind = {_ODD_HEADER} LIMIT 1")
    ):
        raise DataError(
            f"{load.label}: row {found[0][0]:,} of the data repeats the header. If files were joined, give them apart, "
            f"as a folder or a pattern. If the row is data, give {option('header_rows', '1')}."
        )
    [(dropped,)] = load.run(f"SELECT count(*) FROM {LOADED} WHERE {_KIND} = {_HEADER}")
    if dropped:
        # Not DELETE: a later change of type would still cast the deleted rows.
        load.run(f"CREATE OR REPLACE TABLE {LOADED} AS FROM {LOADED} WHERE {_KIND} <> {_HEADER}")
        load.note(f"left out {dropped:,} repeat{'s' * (dropped > 1)} of the header")


def _scan(load: Load, parts: Sequence[Part], *, numbered: bool) -> str:
    """SQL: the files' rows as text, in order. `numbered` adds the number of each row's file."""
    paths = [part.copy or unpacked(load, part.path) for part in parts]
    # DuckDB's longest line is also a thread's share of the file. To keep the order, it stores the rows of a share
    # under half a row group twice, which costs a fifth of the time. A short file is still shared among the threads.
    share = min(max(2**20, *(path.stat().st_size // 4 for path in paths)), MAX_ROW_BYTES)
    scans, first = [], 0
    for (columns, delimiter, skip, copied), alike in groupby(
        parts, lambda part: (part.names, part.delimiter, part.skip, part.copy is not None)
    ):
        files = paths[first : first + len(list(alike))]
        schema = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in columns)
        longest = MAX_ROW_BYTES if copied else share
        scans.append(
            f"SELECT *{f', {file_number(files, first)}' if numbered else ''} "
            f"FROM read_csv({file_list(files)}, auto_detect = false, header = false, "
            f"columns = {{{schema}}}, delim = {literal(delimiter)}, skip = {skip}, {_DIALECT}, strict_mode = true, "
            f"compression = 'none', hive_partitioning = false, filename = {literal(FILE_PATH) if numbered else False}, "
            f"max_line_size = {longest}, buffer_size = {max(longest, 8 * 2**20)}, parallel = {not copied})"
        )
        first += len(files)
    return " UNION ALL BY NAME ".join(scans)


def _drop_blank_rows(load: Load, only_trailing: bool) -> None:
    """Drops blank rows. In a file of one column they are missing values, so only those at its end go."""
    if only_trailing:
        [(rows, kept)] = load.run(f"SELECT count(*), coalesce(max(n) FILTER (kind <> {_BLANK}), 0) FROM {_NUMBERED}")
        if dropped := rows - kept:
            load.run(f"CREATE OR REPLACE TABLE {LOADED} AS FROM {LOADED} LIMIT {kept}")
    else:
        [(dropped,)] = load.run(f"SELECT count(*) FROM {LOADED} WHERE {_KIND} = {_BLANK}")
        if dropped:  # Not DELETE, which would leave gaps in rowid.
            load.run(f"CREATE OR REPLACE TABLE {LOADED} AS FROM {LOADED} WHERE {_KIND} <> {_BLANK}")
    if dropped:
        load.note(f"left out {dropped:,} blank row{'s' * (dropped > 1)}")


def _drop_totals(load: Load, parts: Sequence[Part], totals: Totals, *, word_alone: bool) -> None:
    """Looks for totals if a row has a label like theirs, or the last row has nothing in its first cell."""
    [(labelled, last)] = load.run(
        f"SELECT bool_or(kind = {_LABELLED}), arg_max(kind, n) FILTER (kind <> {_BLANK}) FROM {_NUMBERED}"
    )
    if totals.sought and (word_alone or labelled or last == _NO_FIRST_CELL):
        totals.drop_by_labels(_scan(load, parts, numbered=True))
