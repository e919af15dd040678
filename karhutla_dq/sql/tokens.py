"""SQL as DuckDB's own tokens, for the statements whose syntax tree DuckDB does not give out."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import duckdb

from karhutla_dq.names import fold

_OPENING = {"(", "[", "{", "case"}
_CLOSING = {")", "]", "}", "end"}
# DuckDB's parser reads these as spaces, and its tokenizer as letters.
_WIDE_SPACE = re.compile("[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")


class Token(NamedTuple):
    text: str
    word: str
    """The folded text. A quoted token keeps its quotes, so it never equals a keyword."""
    depth: int
    """How many brackets and CASEs enclose it. A bracket lies outside itself."""
    is_name: bool
    """It is a keyword or an identifier."""
    gap: str
    """The white space after it."""

    @property
    def name(self) -> str:
        return self.text[1:-1].replace('""', '"') if self.text.startswith('"') else self.text


def tokenize(sql: str) -> list[Token]:
    """Comments become white space."""
    encoded = sql.encode()  # DuckDB's offsets count bytes
    marks = [*duckdb.tokenize(sql), (len(encoded), duckdb.token_type.comment)]
    tokens: list[Token] = []
    opened: list[str] = []
    for (start, kind), (end, following) in pairwise(marks):
        written = encoded[start:end].decode()
        text = written.rstrip(" \t\n\r\f")
        if kind == duckdb.token_type.comment or not text:
            continue
        gap = written[len(text) :] or (" " if following == duckdb.token_type.comment else "")
        is_label = bool(tokens) and tokens[-1].word in (".", "as") and text.isalpha()
        word = fold(text)
        if word in _CLOSING and not is_label and opened and (word == "end") == (opened[-1] == "case"):
            opened.pop()
        is_name = kind in (duckdb.token_type.keyword, duckdb.token_type.identifier)
        tokens.append(Token(text, word, len(opened), is_name, gap))
        if word in _OPENING and not is_label:
            opened.append(word)
    if sql.isascii() or not any(map(_hides_space, tokens)):
        return tokens
    return tokenize(join(t._replace(text=_WIDE_SPACE.sub(" ", t.text)) if _hides_space(t) else t for t in tokens))


def _hides_space(token: Token) -> bool:
    return token.is_name and not token.text.startswith('"') and _WIDE_SPACE.search(token.text) is not None


def join(tokens: Iterable[Token]) -> str:
    return "".join(token.text + token.gap for token in tokens).rstrip(" \t\n\r\f")


def fill_parameters(sql: str, values: Mapping[str, str]) -> str:
    """Puts SQL in the place of each `$name`, `$1` and `?`, which are numbered from 1. The rest stay."""
    tokens, unnamed = tokenize(sql), count(1)
    for place, token in enumerate(tokens):
        name = str(next(unnamed)) if token.word == "?" else tokens[place + 1].name if token.word == "$" else None
        if name is not None and name in values:
            tokens[place] = token._replace(text=f"({values[name]})")
            if token.word == "$":
                tokens[place + 1] = tokens[place + 1]._replace(text="")
    return join(tokens)


def find(tokens: Sequence[Token], *words: str, depth: int = 0, start: int = 0) -> int:
    """The place of the first of these words at that depth, or the place where the depth or the tokens end."""
    for place in range(start, len(tokens)):
        if tokens[place].depth < depth or (tokens[place].depth == depth and tokens[place].word in words):
            return place
    return len(tokens)


def split(tokens: Sequence[Token], word: str, depth: int = 0) -> Iterator[Sequence[Token]]:
    start = 0
    while start < len(tokens):
        end = find(tokens, word, depth=depth, start=start)
        yield tokens[start:end]
        start = end + 1
