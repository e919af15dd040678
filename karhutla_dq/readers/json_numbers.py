"""Gives a JSON file's numbers back their digits. DuckDB's parser turns each that has a point into a double."""

from collections.abc import Sequence

from karhutla_dq.names import quote
from karhutla_dq.readers.load import LOADED, Load
from karhutla_dq.readers.scratch import literal

# All up to the next number that is not inside a string, and that number.
_NEXT_NUMBER = r'((?:[^"0-9-]|"(?:[^"\\]|\\.)*")*)([-0-9][-+.\w]*)'
_WRITTEN = quote("karhutla written")


def restore_numbers(load: Load, files: str, names: Sequence[str]) -> None:
    """Replaces the doubles in these loaded columns by their text in `files`, the arguments of `read_json`."""
    if not names:
        return
    [found] = load.run(f"SELECT {', '.join(f'bool_or({_is_double(name)})' for name in names)} FROM {LOADED}")
    if not (names := [name for name, has_doubles in zip(names, found, strict=True) if has_doubles]):
        return
    # The 0 makes the last match end at the end, so that no search starts inside a string.
    quoted = f"""left(regexp_replace(json || '0', {literal(_NEXT_NUMBER)}, '\\1"\\2"', 'g'), -3)"""
    pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    written = f"SELECT json_extract_string({quoted}, [{pointers}]) AS {_WRITTEN} FROM read_json_objects({files})"
    restored = ", ".join(_restored(name, f"{_WRITTEN}[{place}]") for place, name in enumerate(names, 1))
    load.run(
        f"CREATE OR REPLACE TABLE {LOADED} AS SELECT * EXCLUDE ({_WRITTEN}) REPLACE ({restored}) "
        f"FROM {LOADED} POSITIONAL JOIN ({written})"
    )


def _is_double(name: str) -> str:
    return f"regexp_matches({quote(name)}, '^-?[0-9]+[.eE]')"


def _restored(name: str, written: str) -> str:
    """SQL: the column, with its text in place of each double. It stays if the text is not that double."""
    column = f"CAST({quote(name)} AS VARCHAR)"
    same = f"{_is_double(name)} AND try_cast({written} AS DOUBLE) = try_cast({column} AS DOUBLE)"
    return f"CASE WHEN {same} THEN {written} ELSE {column} END AS {quote(name)}"
