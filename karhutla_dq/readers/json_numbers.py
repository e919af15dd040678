"""Gives a JSON file's numbers back their digits. DuckDB's parser turns each that has a point into a double."""

import json
import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import duckdb

from karhutla_dq.names import quote
from karhutla_dq.readers.load import LOADED, Load
from karhutla_dq.readers.scratch import literal

# All up to the next number that is not inside a string, and that number.
_NEXT_NUMBER = r'((?:[^"0-9-]|"(?:[^"\\]|\\.)*")*)([-0-9][-+.\w]*)'
_WRITTEN = quote("karhutla written")
# For more columns, one pass over a record is quicker than a search for each key.
_MOST_SEARCHES = 12


class Held(NamedTuple):
    """The kinds of JSON value that a loaded column holds."""

    strings: bool
    nested: bool
    doubles: bool


def held_in(load: Load, names: Sequence[str]) -> dict[str, Held]:
    """A value's first character shows its kind. So DuckDB's zone maps answer most of these searches with no scan."""
    found = {}
    for name in names:
        column = quote(name)
        tests = (f"{column} < '#'", f"{column} >= '{{'", f"{column} BETWEEN '[' AND ']'", _is_double(name))
        searches = (f"(SELECT {number} FROM {LOADED} WHERE {test} LIMIT 1)" for number, test in enumerate(tests))
        kinds = {number for (number,) in load.run(" UNION ALL ".join(searches))}
        found[name] = Held(0 in kinds, 1 in kinds or 2 in kinds, 3 in kinds)
    return found


def restore_numbers(load: Load, files: str, held: Mapping[str, Held]) -> None:
    """Replaces the doubles in the wanted columns by their text in `files`, the arguments of `read_json`."""
    if not (names := [name for name, has in held.items() if load.wants(name) and (has.doubles or has.nested)]):
        return
    nested = [name for name, has in held.items() if has.nested]
    if len(names) <= _MOST_SEARCHES and not any(map(load.wants, nested)) and not _come_inside(load, names, nested):
        with suppress(duckdb.InvalidInputException):  # a key is spelled in another way
            _restore(load, files, _after_keys(names, held), dict.fromkeys(names, "error('not found')"))
            return
    mark = secrets.token_hex(4)
    # The 0 makes the last match end at the end, so that no search starts inside a string.
    quoted = f"""left(regexp_replace(json || '0', {literal(_NEXT_NUMBER)}, '\\1"{mark}\\2"', 'g'), -{len(mark) + 3})"""
    pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    unquoted = f"""regexp_replace(CAST(each AS VARCHAR), '"{mark}([^"]*)"', '\\1', 'g')"""
    written = f"[{unquoted} FOR each IN json_extract({quoted}, [{pointers}])]"
    _restore(load, files, written, {name: quote(name) for name in names})


def _come_inside(load: Load, names: Sequence[str], nested: Sequence[str]) -> bool:
    """True if a search for one of these keys could stop inside one of the nested columns."""
    tests = [f"contains({quote(column)}, {literal(_key(name)[1:])})" for column in nested for name in names]
    return bool(tests and load.run(f"SELECT 1 FROM {LOADED} WHERE {' OR '.join(tests)} LIMIT 1"))


def _key(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) + ":"


def _after_keys(names: Sequence[str], keys: Collection[str]) -> str:
    """SQL: a list of what follows each of these keys in the record `json`, up to the end of a number."""
    numbers = []
    for name in names:
        # A search stops at each character like its first, and a record is full of quotes.
        is_ending = any(key != name and key.endswith(name) for key in keys)
        sought = _key(name)[0 if is_ending else 1 :]
        numbers.append(f"ltrim(split_part(split_part(split_part(json, {literal(sought)}, 2), ',', 1), '}}', 1))")
    return f"[{', '.join(numbers)}]"


def _restore(load: Load, files: str, written: str, otherwise: Mapping[str, str]) -> None:
    """`written` lists a record's text for each column. `otherwise` has each one's value if that is not its double."""
    restored = []
    for place, (name, unmatched) in enumerate(otherwise.items(), 1):
        text, column = f"{_WRITTEN}[{place}]", quote(name)
        same = f"try_cast({text} AS DOUBLE) = try_cast({column} AS DOUBLE)"
        restored.append(
            f"CASE WHEN {_is_double(name)} THEN CASE WHEN {text} = {column} THEN {column} "
            f"WHEN {same} THEN trim({text}, E' \\n\\r\\t') ELSE {unmatched} END "
            f"WHEN {_is_nested(name)} THEN coalesce({text}, {column}) ELSE {column} END AS {quote(name)}"
        )
    load.run(
        f"CREATE OR REPLACE TABLE {LOADED} AS SELECT * EXCLUDE ({_WRITTEN}) REPLACE ({', '.join(restored)}) "
        f"FROM {LOADED} POSITIONAL JOIN (SELECT {written} AS {_WRITTEN} FROM read_json_objects({files}))"
    )


def _is_double(name: str) -> str:
    text = quote(name)
    return f"({text} BETWEEN '-' AND ':' AND (contains({text}, '.') OR contains({text}, 'e')))"


def _is_nested(name: str) -> str:
    return f"({quote(name)} >= '{{' OR {quote(name)} BETWEEN '[' AND ']')"
