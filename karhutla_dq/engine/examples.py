"""Looks for several rules' offending values in one scan. On a cluster even a short query has a cost."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from karhutla_dq.rules.metrics import Metric, Query
from karhutla_dq.rules.sql import Literal, Name, OtherTable, Sql, any_of, joined, when
from karhutla_dq.sources.source import Source, rows_of

_SPARE = 4  # times the rows wanted, so that rules which fail about as often all get theirs


class Wanted(NamedTuple):
    shown: tuple[Sql, ...]
    where: Sql
    most: int


def wanted_by(metric: Metric, relation: Sql) -> Wanted | None:
    """If it asks for some columns of the first rows that meet a condition."""
    match metric:
        case Query(Sql(template="{} LIMIT {}", parts=(select, Literal(value=most))), ()) if (
            select.template == "SELECT {} FROM {} WHERE {}"
        ):
            shown, rows, where = select.parts
            plain = shown.parts and all(isinstance(part, Name) for part in shown.parts)
            if plain and rows == relation and not where.holds(OtherTable):
                return Wanted(shown.parts, where, most)
    return None


def find_together(source: Source, relation: Sql, metrics: Sequence[Metric]) -> dict[Metric, Any]:
    """A scan that stops early has enough for one rule at least, and the others are looked for again."""
    pending = {metric: wanted for metric in metrics if (wanted := wanted_by(metric, relation))}
    found: dict[Metric, Any] = {}
    while pending:
        asked = list(pending.values())
        cells = ([when(each.where, value) for value in (Sql("1"), *each.shown)] for each in asked)
        limit = sum(each.most for each in asked) * (_SPARE if len(asked) > 1 else 1)
        parts = joined(", ", chain(*cells)), relation, any_of(*(each.where for each in asked)), Literal(limit)
        rows = [iter(row) for row in rows_of(source, Sql("SELECT {} FROM {} WHERE {} LIMIT {}", *parts))]
        for metric, each in list(pending.items()):
            own = (tuple(islice(row, 1 + len(each.shown))) for row in rows)
            examples = [tuple(values) for breaks, *values in own if breaks]
            if len(examples) >= each.most or len(rows) < limit:
                found[metric] = examples[: each.most]
                del pending[metric]
    return found
