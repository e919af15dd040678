"""Dagster's UI reads descriptions as Markdown, which would eat a regex's stars and brackets."""

import re


def as_text(text: str) -> str:
    # An underscore inside a word is no mark.
    return re.sub(r"[\\`*\[\]<>~&|#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def as_code(code: str) -> str:
    return "\n".join(f"    {line}" for line in code.splitlines())


def plain(markdown: str) -> str:
    """Undoes `as_text`."""
    return re.sub(r"\\(.)", r"\1", markdown)
