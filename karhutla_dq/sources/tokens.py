"""SQL as DuckDB's own tokens, for the statements whose syntax tree DuckDB does not give out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import duckdb

from karhutla_dq.names import fold

_OPENING = {"(", "[", "{", "case"}
_CLOSING = {")", "]", "}", "end"}


class Token(NamedTuple):
    text: str
    word: str
    """The folded text. A quoted token keeps its quotes, so it never equals a keyword."""
    depth: int
    """How many brackets and CASEs enclose it. A bracket lies outside itself."""
    is_name: bool
    """It is a keyword or an identifier."""

    @property
    def name(self) -> str:
        return self.text[1:-1].replace('""', '"') if self.text.startswith('"') else self.text


def tokenize(sql: str) -> list[Token]:
    """Without comments."""
    encoded = sql.encode()  # DuckDB's offsets count bytes
    marks = [*duckdb.tokenize(sql), (len(encoded), duckdb.token_type.comment)]
    tokens = []
    opened: list[str] = []
    for (start, kind), (end, _) in pairwise(marks):
        text = encoded[start:end].strip().decode()
        if kind == duckdb.token_type.comment or not text:
            continue
        word = fold(text)
        if word in _CLOSING and opened and (word == "end") == (opened[-1] == "case"):
            opened.pop()
        tokens.append(Token(text, word, len(opened), kind in (duckdb.token_type.keyword, duckdb.token_type.identifier)))
        if word in _OPENING:
            opened.append(word)
    return tokens


def join(tokens: Iterable[Token]) -> str:
    # `$1` is two tokens, which a space would part.
    return "".join(token.text if token.text == "$" else token.text + " " for token in tokens).rstrip()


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
