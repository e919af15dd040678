"""A regex test that keeps its patterns, so that the engine may run it outside the database."""

import re
from typing import Literal

from karhutla_dq.rules.table import Column
from karhutla_dq.sql.nodes import Sql, all_of, conjuncts

MatchOn = Literal["any", "all", "none"]


class Search(Sql):
    """A test of a column by patterns as `regex.portable` writes them."""

    __slots__ = ("column", "match_on", "patterns")

    def __init__(self, test: Sql, column: Column, patterns: tuple[str, ...], match_on: MatchOn) -> None:
        super().__init__("{}", test)
        self.column, self.patterns, self.match_on = column, patterns, match_on

    @property
    def is_literal(self) -> bool:
        """Whether it only asks for a prefix or a substring, which DuckDB finds without a regex."""
        return all(re.fullmatch(r"\^?(?:\\.|[^\\(\[^$])*", pattern) for pattern in self.patterns)


def search_in(condition: Sql) -> tuple[Search, Sql] | None:
    """The search that this condition ends with, and what else it asks of a row, besides that the text is present."""
    *others, last = conjuncts(condition)
    if not isinstance(last, Search) or last.column.present not in others:
        return None
    return last, all_of(*(other for other in others if other != last.column.present))
