"""Finds the column that a rule names: by its own name, as a struct's field, or by pandas' name for a nameless one."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from karhutla_dq.names import fold
from karhutla_dq.sql.nodes import Literal, Name, Sql

_UNNAMED = re.compile(r"unnamed: (\d{1,6})")
_TYPE_TOKENS = re.compile(r""""(?:[^"]|"")*"|'(?:[^']|'')*'|[(),]""")
_FIELD = re.compile(r'\s*(?:"((?:[^"]|"")*)"|(\S+)) (.*)', re.DOTALL)


class Located(NamedTuple):
    holder: str
    """The table's column that holds the values."""
    name: str
    type: str
    stored: Sql


class ColumnNames:
    """The names by which rules can reach the columns of one table."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self.types = types
        self._spellings = {fold(name): name for name in types}

    def find(self, name: str) -> Located | None:
        """A column that has this very name comes first."""
        if (own := self._spellings.get(fold(name)) or self.nameless(name)) is not None:
            return Located(own, own, self.types[own], Name(own))
        first, *fields = name.split(".")
        if (holder := self._spellings.get(fold(first))) is None:
            return None
        type_name, stored = self.types[holder], Sql("{}", Name(holder))
        for field in fields:
            if not (type_name := struct_fields(type_name).get(fold(field), "")):
                return None
            stored = Sql("struct_extract({}, {})", stored, Literal(field))
        return Located(holder, name, type_name, stored)

    def nameless(self, name: str) -> str | None:
        """The column that pandas would call by this name, such as `Unnamed: 0`, because it had none."""
        if fold(name) in self._spellings or not (unnamed := _UNNAMED.fullmatch(fold(name))):
            return None
        there = next(islice(self.types, int(unnamed[1]), None), None)
        return there if there in other_holders(name) else None

    def holders(self, names: Iterable[str]) -> frozenset[str]:
        """The folded names of the columns that hold these. A name that reaches nothing stands for all it might."""
        found: set[str] = set()
        for name in names:
            located = self.find(name)
            found.update([fold(located.holder)] if located else [fold(name), *other_holders(name)])
        return frozenset(found)


def other_holders(name: str) -> tuple[str, ...]:
    """The folded columns that a name may reach in a table that has no column of that very name."""
    if unnamed := _UNNAMED.fullmatch(fold(name)):
        numbered = f"column_{int(unnamed[1]) + 1}"
        return numbered, f"{numbered}_"
    first, dot, _ = fold(name).partition(".")
    return (first,) if dot else ()


def struct_fields(type_name: str) -> dict[str, str]:
    """Each field's type, by its folded name."""
    if not (type_name.startswith("STRUCT(") and type_name.endswith(")")):
        return {}
    body, fields, depth, start = type_name[len("STRUCT(") : -1] + ",", {}, 0, 0
    for token in _TYPE_TOKENS.finditer(body):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == "," and not depth:
            if field := _FIELD.fullmatch(body[start : token.start()]):
                fields[fold(field[2] or field[1].replace('""', '"'))] = field[3]
            start = token.end()
    return fields
