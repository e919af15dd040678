"""Counts a column's values, their shapes and their repeats, for a draft. How it counts never changes a count."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from karhutla_dq.backends.source import batches
from karhutla_dq.engine import plan
from karhutla_dq.engine.grouping import substituted
from karhutla_dq.engine.scans import Values
from karhutla_dq.rules.check import Check
from karhutla_dq.rules.metrics import Count, Duplicates, Found, Metric, Query, Steps
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.rules.types.distinct import value_counts
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Literal, Name, Op, Sql, all_of, joined

_MOST_SHAPES = 5000
_MOST_VALUES = 200
_SHAPE_LENGTH = 100  # as in Op.TEXT_SHAPE
_ALPHABET = digits + ascii_uppercase + ascii_lowercase, "9" * 10 + "A" * 26 + "a" * 26
_TO_SHAPE = bytes.maketrans(*map(str.encode, _ALPHABET))  # in UTF-8 these bytes are part of no other character
_FIRST_ROWS = 60_000
_MOST_STREAMED_SHAPES = 50_000
_TALLIES_PER_QUERY = 25
_NARROW = Name("karhutla narrow")


@dataclass(frozen=True)
class _Tally(Query):
    """A query on one column, whose rows each have a text and a count."""

    name: str = ""
    shaped: Sql | None = None
    """The text whose shapes it counts, if most rows have a value of their own."""


class Profiler:
    def __init__(self, table: Table, planner: plan.Planner) -> None:
        self._table, self._planner = table, planner
        self._on_duckdb = planner.source.is_duckdb
        self._is_large = self._on_duckdb and planner.rows >= plan.LARGE

    def values_and_shapes(
        self, column: Column, present: int, *, personal: bool
    ) -> Steps[tuple[dict[str, int], Counter[str]]]:
        """A text column's commonest values, if it is in words or has no others, and the counts of its shapes."""
        counts: dict[str, int] = {}
        repeats, asked = True, not personal
        if self._is_large:
            select = Sql("SELECT count(v), count(DISTINCT v) FROM {}", self._first(column, _FIRST_ROWS))
            (((values, distinct),),) = yield (Query(select),)
            repeats, asked = 2 * distinct <= values, asked and distinct <= _MOST_VALUES
        if asked:
            counts = yield from self._commonest(column)
            if sum(counts.values()) == present:
                shapes = Counter[str]()
                for value, count in counts.items():
                    shapes[value[:_SHAPE_LENGTH].encode().translate(_TO_SHAPE).decode()] += count
                return counts, _in_order(shapes.items())
            repeats = 2 * len(counts) < sum(counts.values())
        shapes = yield from self.shapes(column, repeats=repeats)
        if personal or not is_in_words(shapes, present):
            return {}, shapes
        return counts or (yield from self._commonest(column)), shapes

    def shapes(self, column: Column, *, repeats: bool = True) -> Steps[Counter[str]]:
        """Counts the values' shapes, in which each digit is written 9 and each letter A or a."""
        relation, counts = self._table.relation, value_counts(self._table, column)
        if self._on_duckdb:
            if column.kind is Kind.INTEGER:  # the least of each sign and length stands for the others
                template = "(SELECT min({0}) AS v, count(*) AS n FROM {1} WHERE {2} GROUP BY {0} < 0, strlen({3}))"
                counts = Sql(template, column.value, relation, column.present, column.text)
            elif not repeats:
                counts = Sql("(SELECT {} AS v, 1 AS n FROM {} WHERE {})", column.value, relation, column.present)
            # Its `translate` is slow, so it gets only the values that still differ once their digits are alike.
            nines = Sql("CAST(v AS VARCHAR)")
            for digit in digits[:-1]:
                nines = Sql("replace({}, {}, '9')", nines, Literal(digit))
            counts = Sql("(SELECT {} AS v, sum(n) AS n FROM {} GROUP BY 1) AS alike", nines, counts)
        shape = Op.TEXT_SHAPE(Sql("v"), *map(Literal, _ALPHABET))
        template = "SELECT {}, sum(n) FROM {} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {}"
        select = Sql(template, shape, counts, Literal(_MOST_SHAPES))
        (rows,) = yield (_Tally(select, name=column.name, shaped=None if repeats else column.value),)
        return _in_order(rows)

    def repeated_rows(self, column: Column, most: float) -> Steps[int]:
        """How many rows share their value with another. It may stop counting once there are more than `most`."""
        rows, key = self._planner.rows, Duplicates((column.value,), column.present)
        size = min(_FIRST_ROWS, rows // 8) if self._is_large else rows
        while self._on_duckdb and (size < rows / 3 or not self._is_large):
            counts = Sql("SELECT count(v) AS n FROM {} GROUP BY v", self._first(column, size))
            select = Sql("SELECT '', coalesce(sum(n), 0) FROM ({}) AS counted WHERE n > 1", counts)
            (((_, repeated),),) = yield (_Tally(select, name=column.name),)
            if size == rows and not repeated:
                self._planner.note(key, Found(0, 0))
            if repeated > most or size == rows:
                return int(repeated)
            # The first rows may show that it is no key. Repeats by chance grow with the square of the rows read.
            size = int(size * 1.5 * math.sqrt(most / int(repeated))) + 1 if repeated else rows
        (found,) = yield (key,)
        return int(found.rows)

    def note_matches(self, check: Check, shapes: Counter[str], present: int, matching: int) -> None:
        """Spares a drafted regex its scan, if the shapes stand for whole values and for all of them."""
        whole = shapes.total() == present and max(map(len, shapes)) < _SHAPE_LENGTH
        if whole and isinstance(check, RowCheck) and isinstance(test := check.expected(self._table), Sql):
            self._planner.note(Count(all_of(check.tested(self._table), test)), matching)

    def _commonest(self, column: Column) -> Steps[dict[str, int]]:
        template = "SELECT v, n FROM {} ORDER BY n DESC, v LIMIT {}"
        select = Sql(template, value_counts(self._table, column), Literal(_MOST_VALUES))
        (rows,) = yield (_Tally(select, name=column.name),)
        return dict(_in_order(rows))

    def _first(self, column: Column, rows: int) -> Sql:
        return Sql("(SELECT {} AS v FROM {} LIMIT {}) AS first_rows", column.value, self._table.relation, Literal(rows))

    def measure(self, metrics: Iterable[Metric]) -> Values:
        """Like the planner's, with quicker ways for the tallies of a table that is long or wide."""
        wanted, source = list(dict.fromkeys(metrics)), self._planner.source
        tallies = [metric for metric in wanted if isinstance(metric, _Tally)]
        jobs: list[plan.Job] = []
        if self._is_large and source.is_near:
            jobs = [(self._streamed_shapes, [tally]) for tally in tallies if tally.shaped]
        elif self._on_duckdb and not self._is_large and len(self._table.types) > 2 * _TALLIES_PER_QUERY:
            starts = range(0, len(tallies), _TALLIES_PER_QUERY)
            jobs = [(self._together, tallies[at : at + _TALLIES_PER_QUERY]) for at in starts]
        return self._planner.measure(wanted, jobs)

    def _together(self, tallies: Sequence[_Tally]) -> Values:
        """Names the table once for all of them, since DuckDB looks at every column of a table each time it is named."""
        relation = self._table.relation
        narrowed = (substituted(each.select, lambda node: _NARROW if node is relation else None) for each in tallies)
        numbered = (Sql("SELECT {}, * FROM ({})", Literal(at), select) for at, select in enumerate(narrowed))
        names = joined(", ", map(Name, dict.fromkeys(tally.name for tally in tallies)))
        template = "WITH {} AS MATERIALIZED (SELECT {} FROM {}) {}"
        found: Values = {tally: [] for tally in tallies}
        for at, *row in self._planner.fetch(Sql(template, _NARROW, names, relation, joined(" UNION ALL ", numbered))):
            found[tallies[at]].append(row)
        return found

    def _streamed_shapes(self, tallies: Sequence[_Tally]) -> Values:
        """Translates a batch's bytes at once, where SQL takes each text in turn."""
        import pyarrow as pa

        (tally,) = tallies
        assert tally.shaped
        template = "SELECT CASE WHEN strlen({0}) > {1} THEN left({0}, {1}) ELSE {0} END FROM {2}"
        select = Sql(template, tally.shaped, Literal(_SHAPE_LENGTH), self._table.relation)
        shapes = Counter[Any]()
        with closing(batches(self._planner.source, select)) as received:
            for (texts,) in (batch.columns for batch in received):
                if texts.type != pa.string() or len(shapes) > _MOST_STREAMED_SHAPES:
                    break
                valid, offsets, content = texts.buffers()
                shaped = [valid, offsets, pa.py_buffer(bytes(content or b"").translate(_TO_SHAPE))]
                counted = pa.Array.from_buffers(texts.type, len(texts), shaped, offset=texts.offset).value_counts()
                shapes.update(dict(zip(*(field.to_pylist() for field in counted.flatten()), strict=True)))
            else:
                del shapes[None]
                return {tally: list(shapes.items())}
        return {tally: self._planner.fetch(tally.select)}


def is_in_words(shapes: Counter[str], present: int) -> bool:
    return 2 * sum(count for shape, count in shapes.items() if "9" not in shape) > present


def _in_order(rows: Iterable[Sequence[Any]]) -> Counter[str]:
    """The commonest texts first."""
    ordered = sorted(rows, key=lambda row: (-row[1], row[0]))[:_MOST_SHAPES]
    return Counter({text: int(count) for text, count in ordered})
