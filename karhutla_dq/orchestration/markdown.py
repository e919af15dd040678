"""Dagster's UI reads descriptions as Markdown, which would eat a regex's stars and brackets."""

import re

# An underscore inside a word is no mark.
_MARK = re.compile(r"[\\`*\[\]<>~&|#_](?:(?<!_)|(?<![^\W_]_)|(?![^\W_]))")


def as_text(text: str) -> str:
    return _MARK.sub(lambda mark: f"\\{mark[0]}", text)


def as_code(code: str) -> str:
    return "\n".join(f"    {line}" for line in code.splitlines())
