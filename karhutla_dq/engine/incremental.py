"""Reuses the metrics of an earlier validation: as they are if nothing changed, merged if rows were only appended."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Context, Decimal
from functools import partial
from typing import Any

from karhutla_dq.engine.duplicates import with_appended
from karhutla_dq.engine.plan import Planner
from karhutla_dq.engine.scans import Values
from karhutla_dq.names import TableName
from karhutla_dq.rules.check import holds
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.metrics import (
    Aggregate,
    Count,
    Discrepancies,
    Duplicates,
    Found,
    Metric,
    Query,
    Rejections,
    columns_of,
    expressions,
)
from karhutla_dq.rules.types.statistics import EXACT_ROWS
from karhutla_dq.sql.nodes import Literal, OtherTable, Sql, Statistic

_MOST_CELLS = 1000
_SCALARS: dict[str, Any] = {"Decimal": Decimal, "date": date.fromisoformat, "datetime": datetime.fromisoformat}


def appended_rows(table: TableName, since: str) -> Sql:
    """The rows that a warehouse table has gained since that snapshot."""
    return Sql("karhutla_appended({}, {})", Literal(str(table)), Literal(since))


class Incremental:
    """Measures like a Planner. `kept` then holds what the next validation may reuse: numbers and dates, never text."""

    def __init__(
        self,
        whole: Planner,
        earlier: Mapping[str, Any],
        appended: Planner | None,
        tagged: frozenset[str],
        snapshots: Mapping[TableName, str] | None = None,
    ) -> None:
        """`earlier` holds the metrics of this snapshot or, with `appended`, of the table before those rows came.

        `snapshots` has the id of this table's, and of each other table that its rules read.
        """
        self._snapshots = {str(table.key): snapshot for table, snapshot in (snapshots or {}).items()}
        self._whole = whole
        self._earlier = earlier
        self._appended = appended
        self._tagged = tagged
        self.kept: dict[str, Any] = {}

    def measure(self, metrics: Iterable[Metric]) -> Values:
        keys = {metric: _key(metric) for metric in metrics}
        known = {metric: self._earlier[key] for metric, key in keys.items() if key in self._earlier}
        old = {metric: _unpack(kept) for metric, kept in known.items() if not isinstance(metric, Discrepancies)}
        values = self._merged(old, self._appended) if self._appended else old
        values |= self._among_appended({each: at for each, at in known.items() if isinstance(each, Discrepancies)})
        if rest := [metric for metric in keys if metric not in values]:
            values |= self._whole.measure(rest)
        for metric, value in values.items():
            if isinstance(metric, Discrepancies) and value in ([(0,)], [(None,)]):
                self.kept[keys[metric]] = self._snapshots
            elif self._may_keep(metric) and (packed := _pack(value)) is not None:
                self.kept[keys[metric]] = packed
        return values

    def _among_appended(self, none_at: Mapping[Discrepancies, Mapping[str, str]]) -> Values:
        """Each was 0 at those snapshots. The warehouse refuses its query if a table has done more than grow since."""
        queries = {}
        for metric, snapshots in none_at.items():
            with suppress(KeyError):
                select = metric.over(partial(_appended_since, snapshots))
                queries[metric] = Query(select, (select.text,))
        found = self._whole.measure(queries.values()) if queries else {}
        return {metric: found[query] for metric, query in queries.items() if not isinstance(found[query], RuleError)}

    def _may_keep(self, metric: Metric) -> bool:
        if isinstance(metric, Query) and metric.written_by_user:
            return False  # it may read the clock or another table
        if any(expression.holds(OtherTable) for expression in expressions(metric)):
            return False
        if columns_of(metric) & self._tagged:
            # A count is safe, unless its predicate was built from the column's own statistics.
            return isinstance(metric, Duplicates | Rejections) or (
                isinstance(metric, Count) and not metric.where.holds(Statistic)
            )
        return True

    def _merged(self, old: Values, appended: Planner) -> Values:
        """Merges the earlier metrics with those of the appended rows. What cannot be merged is left out."""
        if not old or appended.rows > self._whole.rows // 3:
            return {}

        def probe(keys: Sequence[Duplicates]) -> Values:
            (key,) = keys
            return {key: with_appended(appended.source, self._whole.relation, appended.relation, key, old[key])}

        probes = [(probe, [metric]) for metric in old if isinstance(metric, Duplicates)]
        measured = appended.measure(
            (m for m in old if isinstance(m, Count | Aggregate | Rejections | Duplicates)), probes
        )
        merged = {
            metric: new if isinstance(metric, Duplicates) else self._merge(metric, old[metric], new)
            for metric, new in measured.items()
            if not isinstance(new, RuleError)
        }
        return {metric: value for metric, value in merged.items() if value is not None}

    def _merge(self, metric: Metric, old: Any, new: Any) -> Any:
        if isinstance(metric, Rejections):
            return Found(old.rows + new.rows, max(old.distinct, new.distinct))  # only its rows are ever read
        function = metric.function if isinstance(metric, Aggregate) else "sum"
        if new is None or old is None:
            return old if new is None else new
        if function in ("min", "max"):
            if old != old or new != new or type(old) is not type(new):
                return None  # NaN, or a date that Python cannot hold: only the database can order them
            return new if holds(new, "<" if function == "min" else ">", old) else old
        # A short table's sum of doubles is the same on every run, to the last bit. Merging would move that bit.
        if isinstance(old, float | tuple) and self._whole.rows <= EXACT_ROWS:
            return None
        if isinstance(old, Decimal):
            return Context(prec=80).add(old, new)
        return old + new if function == "sum" else _pooled(old, new)


def _appended_since(snapshots: Mapping[str, str], table: TableName) -> Sql:
    return appended_rows(table, snapshots[str(table.key)])


def _pooled(old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[Any, ...]:
    """Count, mean and variance of two groups together."""
    (first, first_mean, first_variance), (second, second_mean, second_variance) = old, new
    if not first or not second:
        return old if first else new
    count, shift = first + second, second_mean - first_mean
    squares = first * first_variance + second * second_variance + shift * shift * first * second / count
    return count, first_mean + shift * second / count, squares / count


def _key(metric: Metric) -> str:
    return hashlib.sha256(repr(metric).encode(errors="surrogatepass")).hexdigest()[:32]


def _pack(value: Any) -> list[Any] | None:
    """A JSON form that names each type, or None for what must not be kept."""
    kind = type(value).__name__
    if value is None or kind in ("int", "float", "bool"):
        return ["plain", value]
    if kind in _SCALARS:
        return [kind, str(value)]
    if kind in ("list", "tuple", "Found") and len(value) <= _MOST_CELLS:
        members = [_pack(member) for member in value]
        return None if None in members else [kind, members]
    return None


def _unpack(packed: list[Any]) -> Any:
    kind, content = packed
    if kind == "plain":
        return content
    if kind in _SCALARS:
        return _SCALARS[kind](content)
    members = [_unpack(member) for member in content]
    return Found(*members) if kind == "Found" else tuple(members) if kind == "tuple" else members
