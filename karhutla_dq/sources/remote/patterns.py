"""Regexes and LIKE patterns, respelt so that each engine reads them as DuckDB does."""

import re
from collections.abc import Callable

from karhutla_dq.sources.source import QueryError

# All that rules.regex.portable writes: an escape, the syntax of groups, repeats and classes, an anchor, a character.
_REGEX_PART = re.compile(r"\\(000|.)|(\(\?:|\{\d+,\d*\}|[][()|?^-])|(\$)|(.)", re.S)
_REPEATED_CLASS = re.compile(r"\(\?:(\[[^]]*\])\)")


def respell_regex(pattern: str, escape: Callable[[int], str], end: str) -> str:
    """Every character but an ASCII letter or digit goes by its number, so that no engine gives it a meaning."""

    def part(found: re.Match[str]) -> str:
        escaped, syntax, anchor, plain = found.groups()
        if syntax or anchor:
            return syntax or end
        character = "\0" if escaped == "000" else escaped or plain
        return character if character.isascii() and character.isalnum() else escape(ord(character))

    # Java repeats a class in a loop, but a group by recursion, which a long value overflows.
    return _REPEATED_CLASS.sub(r"\1", _REGEX_PART.sub(part, pattern))


def respell_like(pattern: str, escape: str | None) -> str:
    """With a backslash as the escape. DuckDB has none by default, and lets one stand before any character."""
    spelt, characters = [], iter(pattern)
    for character in characters:
        is_wildcard = character in "%_" and character != escape
        if character == escape and not (character := next(characters, "")):
            raise QueryError("a LIKE pattern cannot end with its escape character")
        spelt.append("\\" + character if character in "%_\\" and not is_wildcard else character)
    return "".join(spelt)
