"""Reads `CALL karhutla_report_run('name', period := '2024-01')`. No part of it is ever run as SQL."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import fold
from karhutla_dq.sql.tokens import Token, split, tokenize

_GAP = r"(?:\s|--[^\n]*+|/\*.*?\*/)*+"
_CALL = re.compile(rf'{_GAP}CALL\b{_GAP}"?karhutla_report_run\b"?', re.I | re.S)
_STRING = re.compile(r"(?i:date)?'((?:[^']|'')*+)'")
_BARE = re.compile(r"[-+]?[0-9.]+|true|false", re.I)
_MAX_CHARACTERS = 2**20


def calls_report(sql: str) -> bool:
    return bool(_CALL.match(sql))


def read_call(sql: str, bound: pa.Table | None) -> tuple[str, dict[str, Any]]:
    """The report's name, and the values given for its parameters. Each is a literal, or a `?` filled from `bound`."""
    arguments = _CALL.sub("", sql, count=1)
    tokens = tokenize(arguments) if len(arguments) <= _MAX_CHARACTERS and "\0" not in arguments else []
    outside = [token.word for token in tokens if not token.depth]
    pieces = list(split([token for token in tokens if token.depth], ",", depth=1))
    if outside not in (["(", ")"], ["(", ")", ";"]) or not pieces or (bound is not None and bound.num_rows != 1):
        raise _malformed()
    row = [] if bound is None else [column[0].as_py() for column in bound.columns]
    unnumbered = iter(row)
    name, given = _value(pieces[0], row, unnumbered), {}
    for piece in pieces[1:]:
        if len(piece) < 3 or piece[1].word not in (":=", "=>", "=") or fold(piece[0].name) in given:
            raise _malformed()
        given[fold(piece[0].name)] = _value(piece[2:], row, unnumbered)
    if not isinstance(name, str):
        raise _malformed()
    return name, given


def _value(tokens: Sequence[Token], row: list[Any], unnumbered: Iterator[Any]) -> Any:
    text = "".join(token.text for token in tokens)
    value = None
    if text == "?":
        value = next(unnumbered, None)
    elif re.fullmatch(r"\$[1-9][0-9]{0,3}", text) and int(text[1:]) <= len(row):
        value = row[int(text[1:]) - 1]
    elif len(tokens) == 1 or (len(tokens) == 2 and tokens[0].word in ("date", "-", "+")):
        quoted = _STRING.fullmatch(text)
        value = quoted[1].replace("''", "'") if quoted else text if _BARE.fullmatch(text) else None
    if value is None:
        raise _malformed()
    return value


def _malformed() -> Refused:
    return Refused(
        Status.INVALID_ARGUMENT,
        "A report is run by itself, as CALL karhutla_report_run('name') or CALL karhutla_report_run('name', period := "
        "'2024-01'). Give each parameter once, as a literal or a bound value, and not as NULL",
    )
