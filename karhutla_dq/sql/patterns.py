"""Regexes and LIKE patterns, respelt so that each engine reads them as DuckDB does."""

import re
from collections.abc import Callable
from functools import lru_cache

from karhutla_dq.sql.nodes import Untranslatable
from karhutla_dq.sql.regex import portable

# All that regex.portable writes: an escape, the syntax of groups, repeats and classes, an anchor, a character.
_REGEX_PART = re.compile(r"\\(000|.)|(\(\?:|\{\d+,\d*\}|[][()|?^-])|(\$)|(.)", re.S)
_REPEATED_CLASS = re.compile(r"\(\?:(\[[^]]*\])\)")

# The part of DuckDB's syntax (RE2) that Python's shares. It leaves out flags, \b, \p, [:alpha:] and {,n}.
_ESCAPE = r"\\(?:[dDwWstnrfv]|000|x[0-9a-fA-F]{2}|(?=[\0-\x7f])[^a-zA-Z0-9])"
_SHARED_PART = re.compile(rf"\[\^?\]?+(?:{_ESCAPE}|[^]\\[])*+\]|{_ESCAPE}|\\[SAz]|\(\?:|(?!\(\?|\{{(?:,|0\d))[^\\[]")
_SPACES = r" \t-\n\f-\r"  # Python's \s also has the vertical tab
_IN_PYTHON = {"$": r"\Z", r"\z": r"\Z", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}


@lru_cache(maxsize=1024)
def as_portable(pattern: str) -> str | None:
    """A regex of DuckDB's, as `portable` writes it. None where that cannot be done exactly."""

    def in_python(part: str) -> str:
        return _IN_PYTHON.get(part) or re.sub(r"\\.", lambda found: _SPACES if found[0] == r"\s" else found[0], part)

    if "".join(parts := _SHARED_PART.findall(pattern)) != pattern:
        return None
    try:
        return portable("(?a)" + "".join(map(in_python, parts)))
    except re.error:
        return None


def respell_regex(pattern: str, escape: Callable[[int], str], end: str) -> str:
    """Writes each character but ASCII letters and digits by its number, so that no engine gives it a meaning."""

    def part(found: re.Match[str]) -> str:
        escaped, syntax, anchor, plain = found.groups()
        if syntax or anchor:
            return syntax or end
        character = "\0" if escaped == "000" else escaped or plain
        return character if character.isascii() and character.isalnum() else escape(ord(character))

    # Java repeats a class in a loop, but a group by recursion, which a long value overflows.
    return _REPEATED_CLASS.sub(r"\1", _REGEX_PART.sub(part, pattern))


def respell_like(pattern: str, escape: str | None) -> str:
    """Rewrites a LIKE pattern to use a backslash as its escape. DuckDB has no escape by default."""
    spelt, characters = [], iter(pattern)
    for character in characters:
        is_wildcard = character in "%_" and character != escape
        if character == escape and not (character := next(characters, "")):
            raise Untranslatable("a LIKE pattern cannot end with its escape character")
        spelt.append("\\" + character if character in "%_\\" and not is_wildcard else character)
    return "".join(spelt)
