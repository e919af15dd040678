"""Rules that judge each row. Their one test serves the count, the examples and the failing rows."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from pydantic import Field, StrictBool

from karhutla_dq.rules.check import Check, ColumnCheck, Judgement, Share
from karhutla_dq.rules.metrics import Count, Duplicates, Found, Query, Rejections, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sql.nodes import TRUE, Literal, Op, Sql, all_of, joined, untrue

# Up to this many rows, duplicates and Python's rejections are listed in row order, as GX lists them.
_ORDERED_EXAMPLES_ROWS = 10_000
_POSITION = Sql('"karhutla position"')


@dataclass(frozen=True)
class Across:
    """A predicate with a window function: it sees the other examined rows."""

    predicate: Sql


@dataclass(frozen=True)
class Unique:
    key: tuple[Sql, ...]


Test = Sql | Across | Unique | Rejections
"""What an examined row must meet. A predicate that is NULL is not met."""


class CountingCheck(Check):
    """A rule that can count the rows which break it, and may allow some."""

    mostly: Share = 1
    max_unexpected: Annotated[int, Field(ge=0, strict=True)] | None = None
    nulls_fail: StrictBool = False

    @property
    def from_meta(self) -> dict[str, Any]:
        most = {} if self.max_unexpected is None else {"max_unexpected": self.max_unexpected}
        return most | ({"nulls_fail": True} if self.nulls_fail else {})

    @property
    def allowance(self) -> str:
        words = super().allowance if self.max_unexpected is None else ""
        if most := self.max_unexpected:
            words = f", in all but at most {most:,} row{'s' * (most > 1)}"
        return words + ", and a missing value fails" * self.nulls_fail

    @property
    def allows_none(self) -> bool:
        return self.mostly == 1 if self.max_unexpected is None else not self.max_unexpected

    def allows(self, unexpected: float, examined: float) -> bool:
        if self.max_unexpected is not None:
            return unexpected <= self.max_unexpected
        return examined == 0 or (examined - unexpected) / examined >= self.mostly

    def row_by_row(self) -> "RowCheck":
        """The rule that picks out the rows which this one counts."""
        raise NotImplementedError


class RowCheck(CountingCheck):
    counts_missing: ClassVar[bool] = True

    def row_by_row(self) -> "RowCheck":
        return self

    def complete(self, table: Table) -> Sql:
        """The rows that `nulls_fail` does not fail."""
        return all_of(*(table.column(name).present for name in self.subjects if self.nulls_fail))

    def tested(self, table: Table) -> Sql:
        """The rows that are put to the test."""
        return all_of(table.selected, self.complete(table) if self.nulls_fail else self.examined(table))

    def examined(self, table: Table) -> Sql:
        """The rows that are not passed over as missing."""
        return TRUE

    def expected(self, table: Table) -> Test:
        raise NotImplementedError

    def test(self, table: Table) -> Steps[Test]:
        """The test for each row. A type overrides this if it needs the table's statistics first."""
        yield from ()
        return self.expected(table)

    def table_rows(self, result: dict[str, Any]) -> Any:
        return result.get("element_count")

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        examined = self.tested(table)
        test = yield from self.test(table)
        rows, seen, found = yield Count(table.selected), Count(examined), _count(test, table, examined, detail.examples)
        unexpected: int = (
            seen - found if isinstance(test, Sql) else found[0][0] if isinstance(test, Across) else found.rows
        )
        nulls = rows - seen if self.nulls_fail else 0
        seen, unexpected = seen + nulls, unexpected + nulls
        result: dict[str, Any] = {
            "element_count": rows,
            "unexpected_count": unexpected,
            "unexpected_percent": _percent(unexpected, seen),
        }
        if self.counts_missing:
            result |= {
                "missing_count": rows - seen,
                "missing_percent": _percent(rows - seen, rows),
                "unexpected_percent_total": _percent(unexpected, rows),
                "unexpected_percent_nonmissing": _percent(unexpected, seen),
            }
        if self.nulls_fail:
            result["null_count"] = nulls
        if detail.examples != 0:
            quick = (
                isinstance(found, Found) and rows > _ORDERED_EXAMPLES_ROWS and detail.examples and not detail.shows_rows
            )
            listed = _expand(found, detail) if (quick and not nulls) or not unexpected else None
            if isinstance(test, Sql) and test.op is Op.PRESENT and not detail.shows_rows:
                listed = [(None,)] * min(unexpected, detail.examples or unexpected)
            result |= yield from self._examples(table, test, detail, listed)
        return Judgement(self.allows(unexpected, seen), result)

    def failing(self, table: Table, shown: Sql, test: Test | None = None) -> Steps[Sql]:
        """A SELECT of `shown` for each row that breaks the rule, in stored order."""
        tested, complete = self.tested(table), self.complete(table)
        test = test or (yield from self.test(table))
        if isinstance(test, Rejections):
            (found,) = yield (replace(test, where=tested, examples=None),)
            test = untrue(Column.of("", "VARCHAR", test.value).is_in(value for (value,), _ in found.examples))
        if isinstance(test, Across):
            broken = Op.QUALIFY(
                shown, Op.NUMBERED(_POSITION, table.relation, tested), untrue(test.predicate), _POSITION
            )
            if not self.nulls_fail:
                return broken
            # The window must not see the missing values, so their rows come last.
            missing = Op.SELECT(shown, table.relation, all_of(table.selected, untrue(complete)))
            return Sql("({}) UNION ALL {}", broken, missing)
        among = table.selected if self.nulls_fail else tested
        if isinstance(test, Sql):
            return Op.SELECT(shown, table.relation, all_of(among, untrue(all_of(complete, test))))
        alone = all_of(complete, Sql("(count(*) OVER (PARTITION BY {}) = 1)", joined(", ", test.key)))
        return Op.QUALIFY(shown, Op.NUMBERED(_POSITION, table.relation, among), untrue(alone), _POSITION)

    def _examples(
        self, table: Table, test: Test, detail: ResultFormat, listed: list[tuple[Any, ...]] | None
    ) -> Steps[dict[str, Any]]:
        index = detail.unexpected_index_column_names or ()
        names = [*self.subjects, *index, *(table.types if detail.include_unexpected_rows else ())]
        if listed is None:
            select = yield from self.failing(table, joined(", ", map(table.stored, names)), test)
            (listed,) = yield (Query(Op.LIMIT(select, Literal(detail.examples)) if detail.examples else select),)
        few, width = detail.partial_unexpected_count, len(self.subjects)
        values = [row[0] if width == 1 else list(row[:width]) for row in listed]
        lists: dict[str, list[Any]] = (
            {} if detail.exclude_unexpected_values else {"unexpected_list": self.shown(values)}
        )
        result: dict[str, Any] = {}
        if index:
            result["unexpected_index_column_names"] = list(index)
            named = [*self.subjects, *index]
            lists["unexpected_index_list"] = [dict(zip(named, row, strict=False)) for row in listed]
        if detail.include_unexpected_rows:
            result["unexpected_rows"] = [
                dict(zip(table.types, row[-len(table.types) :], strict=True)) for row in listed[:few]
            ]
        result |= {f"partial_{key}": entries[:few] for key, entries in lists.items()}
        if detail.result_format != "BASIC" and not detail.exclude_unexpected_values:
            result["partial_unexpected_counts"] = _commonest(values, few)
        return result | lists if detail.result_format == "COMPLETE" else result

    def shown(self, values: list[Any]) -> list[Any]:
        return values


class ValueCheck(RowCheck, ColumnCheck):
    """Judges each value of one column that is not missing."""

    def examined(self, table: Table) -> Sql:
        return table.column(self.column).present

    def expected(self, table: Table) -> Test:
        return self.accepts(table.column(self.column))

    def accepts(self, column: Column) -> Test:
        raise NotImplementedError


def _count(test: Test, table: Table, examined: Sql, examples: int | None) -> Count | Duplicates | Rejections | Query:
    """The metric for a test. For a plain predicate it counts passing rows, and for the others failing ones."""
    match test:
        case Unique(key):
            return Duplicates(key, examined, examples or 0)
        case Rejections():
            return replace(test, where=examined, examples=examples or 0)
        case Across(predicate):
            judged = Sql("SELECT {} AS broken FROM {} WHERE {}", untrue(predicate), table.relation, examined)
            return Query(Sql("SELECT count(*) FROM ({}) AS judged WHERE broken", judged))
    return Count(all_of(examined, test))


def _percent(part: int, whole: int) -> float | None:
    return part / whole * 100 if whole else None


def _expand(found: Any, detail: ResultFormat) -> list[tuple[Any, ...]]:
    few = detail.partial_unexpected_count
    examples = found.examples if isinstance(found, Found) else ()
    return [key for key, rows in examples for _ in range(min(rows, few))][:few]


def _commonest(values: list[Any], few: int) -> list[dict[str, Any]]:
    by_text = {repr(value): value for value in values}
    counts = [(by_text[text], count) for text, count in Counter(map(repr, values)).most_common(few)]
    try:
        counts.sort(key=lambda entry: (-entry[1], entry[0]))
    except TypeError:  # NULL among the values has no order
        counts.sort(key=lambda entry: -entry[1])
    return [{"value": value, "count": count} for value, count in counts]
