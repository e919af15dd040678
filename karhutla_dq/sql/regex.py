"""Rewrites a Python regex so that a database's engine gives Python's answer.

RE2 differs in silence on \\d, \\w, \\s, case folding and `$`. So Python parses the pattern, Python decides which
characters each class holds, and the database sees only explicit ranges, groups, repeats and the two anchors.
"""

import re
import warnings
from array import array
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

# Private, but the only way to see a pattern as Python does. The property tests compare the result with `re`.
_parser: Any = import_module("re._parser")
_compiler: Any = import_module("re._compiler")

_LAST = 0x10FFFF
_MAX_REPEAT = 255
_MAX_RANGES = 20_000  # after expanding repeats; a larger program is slow to compile, or too large for some engine

Ranges = tuple[tuple[int, int], ...]
EVERY_CHARACTER: Ranges = ((0, _LAST),)


class _NeedsPython(Exception):
    """Only Python can run it: it has lookaround, a backreference or an inner word boundary."""


@lru_cache(maxsize=4096)
def portable(pattern: str) -> str | None:
    """The same search for a database, or None if only Python can run it. Raises `re.error` for a bad pattern."""
    text, size = _rewritten(pattern)
    return text if size <= _MAX_RANGES else None


def for_duckdb(pattern: str) -> str | None:
    """Like `portable`, with no limit on the size. DuckDB runs far larger patterns than that, and refuses the rest."""
    return _rewritten(pattern)[0]


def _rewritten(pattern: str) -> tuple[str | None, int]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        re.compile(pattern)
        tree = _parser.parse(pattern)
    try:
        return _sequence(tree, tree.state.flags, last=True, first=True)
    except _NeedsPython:
        return None, 0


@lru_cache(maxsize=4096)
def parse(portable_pattern: str) -> Any:
    """Python's syntax tree for a portable pattern, in which `$` means the very end of the text."""
    return _parser.parse(portable_pattern)


def characters_of(operation: Any, argument: Any, flags: int = 0) -> Ranges:
    """The ranges of code points that a one-character node matches."""
    return _ranges(operation, tuple(argument) if isinstance(argument, list) else argument, flags)


def _sequence(nodes: Any, flags: int, *, last: bool, first: bool = False) -> tuple[str, int]:
    """Rewrites these nodes, and gives their size. A word boundary at either end becomes a non-word character."""
    pieces = []
    for index, node in enumerate(nodes):
        is_last, is_boundary = last and index == len(nodes) - 1, node == (_parser.AT, _parser.AT_BOUNDARY)
        if is_boundary and first and index == 0 and _begins_a_word(nodes[1:], flags, 1):
            pieces.append((f"(?:^|{_class(_not_word(flags))})", len(_not_word(flags))))
        elif is_boundary and is_last and _begins_a_word(nodes[:-1], flags, -1):
            pieces.append((f"(?:{_class(_not_word(flags))}|$)", len(_not_word(flags))))
        else:
            pieces.append(_node(node[0], node[1], flags, last=is_last))
    return "".join(text for text, _ in pieces), sum(size for _, size in pieces)


def _not_word(flags: int) -> Ranges:
    return _ranges(_parser.IN, ((_parser.CATEGORY, _parser.CATEGORY_NOT_WORD),), flags & (re.ASCII | re.UNICODE))


def _begins_a_word(nodes: Any, flags: int, direction: int) -> bool | None:
    """Whether every match, read that way, begins with a word character. None if it does that or is empty."""
    for operation, argument in list(nodes)[::direction]:
        match str(operation):
            case "LITERAL" | "IN":
                # Together with the word characters, it leaves out all that they do.
                both = sorted([*characters_of(operation, argument, flags), *_complement(_not_word(flags))])
                return _complement(both) == _not_word(flags)
            case "BRANCH":
                ways = [_begins_a_word(branch, flags, direction) for branch in argument[1]]
            case "SUBPATTERN" if not argument[1] and not argument[2]:
                ways = [_begins_a_word(argument[3], flags, direction)]
            case "MAX_REPEAT" | "MIN_REPEAT":
                ways = [_begins_a_word(argument[2], flags, direction), True if argument[0] else None]
            case _:
                return False
        if False in ways or None not in ways:
            return False not in ways
    return None


def _node(operation: Any, argument: Any, flags: int, *, last: bool) -> tuple[str, int]:
    match str(operation):
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            ranges = characters_of(operation, argument, flags)
            return _class(ranges), len(ranges)
        case "BRANCH":
            branches = [_sequence(branch, flags, last=last) for branch in argument[1]]
            return f"(?:{'|'.join(text for text, _ in branches)})", sum(size for _, size in branches)
        case "SUBPATTERN" if not argument[1] & (re.ASCII | re.UNICODE):
            _, added, removed, body = argument
            return _sequence(body, (flags | added) & ~removed, last=last)
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, body = argument
            bounded = most != _parser.MAXREPEAT
            text, size = _sequence(body, flags, last=False)
            times = max(most if bounded else least, 1)
            # RE2 also limits the product of nested counts, which the last test overestimates.
            too_large = times > _MAX_REPEAT or (times > 1 and "{" in text and times * size > 1000)
            size = _MAX_RANGES + 1 if too_large else max(size, 1) * times
            return f"(?:{text}){{{least},{most if bounded else ''}}}", size
        case "AT":
            return _anchor(str(argument), flags, last), 1
    raise _NeedsPython


def _anchor(position: str, flags: int, last: bool) -> str:
    if position == "AT_BEGINNING_STRING" or (position == "AT_BEGINNING" and not flags & re.MULTILINE):
        return "^"
    if position == "AT_END_STRING":
        return "$"
    if position == "AT_END" and last and not flags & re.MULTILINE:
        return "\n?$"  # Python's `$` also matches before a final newline
    raise _NeedsPython


@lru_cache(maxsize=4096)
def _ranges(operation: Any, argument: Any, flags: int) -> Ranges:
    kind = str(operation)
    if kind == "ANY":
        return EVERY_CHARACTER if flags & re.DOTALL else _complement([(10, 10)])
    items = [(str(item), value) for item, value in argument] if kind == "IN" else [("LITERAL", argument)]
    if flags & re.IGNORECASE and kind == "LITERAL":
        twins = re.findall(re.escape(chr(argument)), _cased_characters(), flags & (re.IGNORECASE | re.ASCII))
        return tuple((code, code) for code in sorted({argument, *map(ord, twins)}))
    if flags & re.IGNORECASE or any(item == "CATEGORY" for item, _ in items):
        return _ask_python(operation, list(argument) if kind == "IN" else argument, flags)
    ranges = sorted((value, value) if item == "LITERAL" else value for item, value in items if item != "NEGATE")
    return _complement(ranges) if kind == "NOT_LITERAL" or items[0][0] == "NEGATE" else tuple(ranges)


def _ask_python(operation: Any, argument: Any, flags: int) -> Ranges:
    state = _parser.State()
    state.flags = flags
    one = _parser.SubPattern(state, [(operation, argument)])
    runs = _compiler.compile(_parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))]))
    return tuple((run.start(), run.end() - 1) for run in runs.finditer(_every_character()))


@cache
def _every_character() -> str:
    return array("I", range(_LAST + 1)).tobytes().decode("utf-32", "surrogatepass")


@cache
def _cased_characters() -> str:
    """The blocks of Unicode that hold letters with a case. They are a hundredth of it, and so quick to search."""
    blocks = (_every_character()[at : at + 256] for at in range(0, _LAST, 256))
    return "".join(block for block in blocks if block.lower() != block.upper())


def _complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for low, high in ranges:
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return (*gaps, (start, _LAST)) if start <= _LAST else tuple(gaps)


def _class(ranges: Ranges) -> str:
    if not ranges or any(0xD800 <= end <= 0xDFFF for ends in ranges for end in ends):
        raise _NeedsPython
    inside = "".join(
        _character(low) if low == high else f"{_character(low)}-{_character(high)}" for low, high in ranges
    )
    return inside if len(ranges) == 1 and ranges[0][0] == ranges[0][1] else f"[{inside}]"


def _character(code: int) -> str:
    character = chr(code)
    return "\\000" if code == 0 else "\\" + character if character in "\\^$.|?*+()[]{}-&" else character
