"""Gives a JSON file's numbers back their digits. DuckDB's parser turns each that has a point into a double."""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress

import duckdb

from karhutla_dq.names import quote
from karhutla_dq.readers.load import LOADED, Load
from karhutla_dq.readers.scratch import literal

# All up to the next number that is not inside a string, and that number.
_NEXT_NUMBER = r'((?:[^"0-9-]|"(?:[^"\\]|\\.)*")*)([-0-9][-+.\w]*)'
_WRITTEN = quote("karhutla written")
# For more columns, one pass over a record is quicker than a search for each key.
_MOST_SEARCHES = 12


def restore_numbers(load: Load, files: str, names: Sequence[str]) -> None:
    """Replaces the doubles in these loaded columns by their text in `files`, the arguments of `read_json`."""
    if not names:
        return
    tests = (f"bool_or({_is_double(name)}), bool_or({_is_nested(name)})" for name in names)
    [found] = load.run(f"SELECT {', '.join(tests)} FROM {LOADED}")
    nested = {name for name, is_nested in zip(names, found[1::2], strict=True) if is_nested}
    if not (names := [name for name, doubles in zip(names, found[::2], strict=True) if doubles or name in nested]):
        return
    if not nested and len(names) <= _MOST_SEARCHES:
        # This fails if a key is spelled in another way, or comes in a nested object too.
        with suppress(duckdb.InvalidInputException):
            _restore(load, files, _after_keys(names), dict.fromkeys(names, "error('not found')"))
            return
    mark = secrets.token_hex(4)
    # The 0 makes the last match end at the end, so that no search starts inside a string.
    quoted = f"""left(regexp_replace(json || '0', {literal(_NEXT_NUMBER)}, '\\1"{mark}\\2"', 'g'), -{len(mark) + 3})"""
    pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    unquoted = f"""regexp_replace(CAST(each AS VARCHAR), '"{mark}([^"]*)"', '\\1', 'g')"""
    written = f"[{unquoted} FOR each IN json_extract({quoted}, [{pointers}])]"
    _restore(load, files, written, {name: _text(name) for name in names})


def _after_keys(names: Sequence[str]) -> str:
    """SQL: a list of what follows each of these keys in the record `json`, up to the end of a number."""
    rests = (f"split_part(json, {literal(json.dumps(name, ensure_ascii=False) + ':')}, 2)" for name in names)
    numbers = (f"trim(split_part(split_part({rest}, ',', 1), '}}', 1), E' \\n\\r\\t')" for rest in rests)
    return f"[{', '.join(numbers)}]"


def _restore(load: Load, files: str, written: str, otherwise: Mapping[str, str]) -> None:
    """`written` lists a record's text for each column. `otherwise` has each one's value if that is not its double."""
    restored = []
    for place, (name, unmatched) in enumerate(otherwise.items(), 1):
        text, column = f"{_WRITTEN}[{place}]", _text(name)
        same = f"{text} = {column} OR try_cast({text} AS DOUBLE) = try_cast({column} AS DOUBLE)"
        restored.append(
            f"CASE WHEN {_is_double(name)} THEN CASE WHEN {same} THEN {text} ELSE {unmatched} END "
            f"WHEN {_is_nested(name)} THEN coalesce({text}, {column}) ELSE {column} END AS {quote(name)}"
        )
    load.run(
        f"CREATE OR REPLACE TABLE {LOADED} AS SELECT * EXCLUDE ({_WRITTEN}) REPLACE ({', '.join(restored)}) "
        f"FROM {LOADED} POSITIONAL JOIN (SELECT {written} AS {_WRITTEN} FROM read_json_objects({files}))"
    )


def _text(name: str) -> str:
    return f"CAST({quote(name)} AS VARCHAR)"


def _is_double(name: str) -> str:
    text = _text(name)
    return f"({text} BETWEEN '-' AND ':' AND (contains({text}, '.') OR contains({text}, 'e')))"


def _is_nested(name: str) -> str:
    return f"({_text(name)} >= '{{' OR {_text(name)} BETWEEN '[' AND ']')"
