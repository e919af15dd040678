"""Reads JSON: a list of objects, or one object a line."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import duckdb

from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.decoding import lines_of, unpacked, wrong_encoding
from karhutla_dq.readers.grid import SAMPLE_ROWS
from karhutla_dq.readers.json_numbers import Held, held_in, restore_numbers
from karhutla_dq.readers.load import FILE_NUMBER, FILE_PATH, LOADED, Load, file_list, file_number
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.totals import TOTALS_SAMPLE, Totals
from karhutla_dq.readers.values import TEXT, guess_type, infer_type, take_guessed_type, without_null_values
from karhutla_dq.readers.wrapped import wrapped_rows

_EXPECTED = "a list of objects, or one object on each line"
_STRICT = " JSON allows no comments, no text around it and no comma after the last item."


def read_records(load: Load, paths: Sequence[Path]) -> Dataset:
    plain = [_plain_records(load, path) for path in paths]
    if not (paths := [path for path in plain if not _is_empty_list(path)]):
        return _without_records(load)
    files = f"{file_list(paths)}, compression = 'uncompressed'"
    own = f"* EXCLUDE ({quote(FILE_PATH)})" if load.numbers_files else "*"
    select = f"SELECT CAST(COLUMNS({own}) AS VARCHAR)" + f", {file_number(plain)}" * load.numbers_files
    # At depth 1 each value comes as its JSON text, so a long number keeps its digits and "007" stays a string.
    scan = (
        f"read_json({files}, records = true, maximum_depth = 1, "
        "map_inference_threshold = -1, field_appearance_threshold = 0, hive_partitioning = false, "
        f"filename = {literal(FILE_PATH) if load.numbers_files else False}"
    )
    every_key = f"{scan}, sample_size = -1, maximum_sample_files = -1, union_by_name = true)"
    try:
        try:
            first_keys = f"{scan}, sample_size = 2048)"
            load.run(f"CREATE TABLE {LOADED} AS {select} FROM {every_key if paths[1:] else first_keys}")
        except duckdb.InvalidInputException:
            # Without union_by_name, a key that the first records lack is an error. With it, the key would be lost.
            load.run(f"CREATE TABLE {LOADED} AS {select} FROM {every_key}")
    except (duckdb.InvalidInputException, duckdb.BinderException) as error:
        raise _unreadable(load, str(error)) from None
    names = [row[0] for row in load.run(f"DESCRIBE {LOADED}") if quote(row[0]) != FILE_NUMBER]
    _refuse_whole_columns(load, names)
    # DuckDB renames the key "A" to "A_1" beside "a", and a rule on "A" would then read the other's values.
    if not set(map(fold, names)).isdisjoint(fold(name).rpartition("_")[0] for name in names if name[-1].isdigit()):
        keys = load.run(f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({files}) ORDER BY 1")
        load.distinct_names([key for (key,) in keys])
    held = held_in(load, names)
    restore_numbers(load, files, held)
    for name in filter(load.wants, names):
        _type_column(load, name, held[name])
    first_rows = load.run(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {LOADED} LIMIT {TOTALS_SAMPLE}")
    totals = Totals(load, names, len(names), [[(cell or "").strip('"') for cell in row] for row in first_rows])
    totals.drop_by_figures(load.loaded_types(), by_file=load.numbers_files)
    return load.dataset(names, typed=False)


def _plain_records(load: Load, path: Path) -> Path:
    """The file, or a copy of its records, as DuckDB reads them: unpacked, in UTF-8, and with no object round them."""
    rows = wrapped_rows(load, path)
    with unpacked(load, path).open("rb") as file:
        if rows is None and load.read.encoding == "utf-8" and file.read(3) != codecs.BOM_UTF8:
            return unpacked(load, path)
    copy = load.temporary_file()
    with copy.open("w", encoding="utf-8", newline="") as plain:
        plain.writelines([rows] if rows else lines_of(load, path))
    return copy


def _is_empty_list(path: Path) -> bool:
    """True if the file holds only `[]`, which DuckDB refuses to read."""
    return path.stat().st_size < 1024 and b"".join(path.read_bytes().split()) == b"[]"


def _without_records(load: Load) -> Dataset:
    """A dataset with no row and no column, as in pandas. SQL has no such table, so only a suite can use it."""
    if load.columns is None:
        raise DataError(f"{load.label} holds no record, so its columns are not known")
    return replace(load.view("SELECT true WHERE false", typed=False), types={})


def _unreadable(load: Load, message: str) -> DataError:
    """Rewords DuckDB's error, which quotes the whole record and offers options that users cannot give."""
    place = re.search(r"in (line|record)(?:/value)? (\d+)", message)
    where = f"{load.label}, near {place[1]} {place[2]}" if place else load.label
    if repeated := re.search(r'duplicate key (".*")', message):
        return DataError(f"{where}: an object has the key {repeated[1]} twice")
    if malformed := re.search(r"Malformed JSON.*? \d+: ([^\n]*?)\.? *(?:Try|Did|\n|$)", message):
        if "utf" in malformed[1].lower():
            return wrong_encoding(load, where)
        return DataError(f"{where} is not valid JSON: {malformed[1]}.{_STRICT}")
    return DataError(f"{where} is empty, or is not {_EXPECTED}, in {load.read.encoding} (see --encoding)")


def _refuse_whole_columns(load: Load, names: Sequence[str]) -> None:
    """Refuses pandas' {"column": {"0": ...}}, which would pass for a table of one row."""
    rows = load.run(f"SELECT {', '.join(map(quote, names))} FROM {LOADED} LIMIT 2")
    if len(rows) == 1 and all((value or "").startswith(("{", "[")) for value in rows[0]):
        raise DataError(f"{load.label} is one object, and it seems to hold whole columns. Save them as {_EXPECTED}.")


def _type_column(load: Load, name: str, held: Held) -> None:
    column = text = quote(name)
    strings, nested, _ = held
    if load.read.decimal == "," and not nested and not load.keeps_as_text(name):
        text = f"replace({column}, '.', ',')"
    if strings:
        text = f"CASE WHEN {column} < '#' THEN {column} ->> '$' ELSE {text} END"
    if (text := without_null_values(load, text)) != column:
        load.run(f"ALTER TABLE {LOADED} ALTER {column} TYPE VARCHAR USING {text}")
    if not nested:
        sample = [row[0] or "" for row in load.run(f"SELECT {column} FROM {LOADED} LIMIT {SAMPLE_ROWS}")]
        kind = guess_type(load, name, sample, semicolons=False)
        # The string "12" stays text, but JSON has no other way to write a date.
        guessed = kind if not strings or kind in ("DATE", "TIMESTAMP", "TIMESTAMPTZ") else None
        if kind != TEXT and not (guessed and take_guessed_type(load, name, guessed)):
            infer_type(load, name, strings=strings)
