"""Finds the rows in a JSON file that is one object, such as {"count": 2, "items": [...]}."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from karhutla_dq.errors import DataError
from karhutla_dq.names import fold
from karhutla_dq.readers.decoding import lines_of
from karhutla_dq.readers.load import Load

_GAP = re.compile(r"[ \t\r\n]*")
_DEEPEST = 4
# It only finds where a value ends, and keeps nothing of an object but its keys.
_SKIM = json.JSONDecoder(object_pairs_hook=lambda pairs: tuple(key for key, _ in pairs), parse_int=len, parse_float=len)


@dataclass(frozen=True)
class _List:
    key: str
    text: str
    """As it is written, so that its numbers keep every digit."""
    first_keys: tuple[str, ...]


def wrapped_rows(load: Load, path: Path) -> str | None:
    """The JSON text of the one list of objects inside the file's one object. None if the file is not of that form."""
    if load.read.file_type == "jsonl" or {".jsonl", ".ndjson"} & {ending.lower() for ending in path.suffixes}:
        return None
    if (text := _one_object(load, path)) is None:
        return None
    try:
        own_keys = _SKIM.decode(text)
        lists = list(_lists(text, 0, ()))
    except (ValueError, RecursionError):
        return None  # the reader of records says what is wrong with it
    inner = {fold(key) for each in lists for key in each.first_keys}
    is_record = load.columns and set(load.columns) <= set(map(fold, own_keys)) and not set(load.columns) <= inner
    if not lists or is_record:
        return None
    if len(lists) > 1:
        raise DataError(
            f"{path} is one object, with several lists that may hold its rows: "
            f"{', '.join(repr(each.key) for each in lists[:5])}. Save the one that does as a file of its own."
        )
    load.note(f"read the rows under {lists[0].key!r}")
    return lists[0].text


def _one_object(load: Load, path: Path) -> str | None:
    """The file's text, unless its first lines show that it is a list, or has one object on each line."""
    lines = lines_of(load, path)
    first = next((line for line in lines if line.strip()), "").lstrip()
    if not first.startswith("{"):
        return None
    second = next((line for line in lines if line.strip()), "")
    if first.endswith("\n") and first.rstrip().endswith("}") and second.lstrip().startswith("{"):
        return None
    return "".join(chain((first, second), lines))


def _after_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _lists(text: str, start: int, keys: tuple[str, ...]) -> Iterator[_List]:
    """The lists of objects, empty ones too, in the valid object at `start` and in the objects inside it."""
    at = _after_gap(text, start + 1)
    while text[at] == '"':
        key, at = _SKIM.raw_decode(text, at)
        begin = _after_gap(text, _after_gap(text, at) + 1)
        value, end = _SKIM.raw_decode(text, begin)
        if isinstance(value, list) and (not value or isinstance(value[0], tuple)):
            yield _List(".".join((*keys, key)), text[begin:end], value[0] if value else ())
        elif isinstance(value, tuple) and len(keys) < _DEEPEST:
            yield from _lists(text, begin, (*keys, key))
        at = _after_gap(text, end)
        at = _after_gap(text, at + 1) if text[at] == "," else at
