"""Rules that judge each row. Their one test serves the count, the examples and the failing rows."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from karhutla_dq.rules.check import Check, ColumnCheck, Judgement, Share
from karhutla_dq.rules.metrics import Count, Duplicates, Found, Query, Rejections, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sql.nodes import TRUE, Literal, Name, Op, Sql, all_of, joined, untrue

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


class RowCheck(Check):
    counts_missing: ClassVar[bool] = True

    mostly: Share = 1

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
        examined = all_of(table.selected, self.examined(table))
        test = yield from self.test(table)
        rows, seen, found = yield Count(table.selected), Count(examined), _count(test, table, examined, detail.examples)
        unexpected: int = (
            seen - found if isinstance(test, Sql) else found[0][0] if isinstance(test, Across) else found.rows
        )
        result = {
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
        if detail.examples != 0:
            quick = (
                isinstance(found, Found) and rows > _ORDERED_EXAMPLES_ROWS and detail.examples and not detail.shows_rows
            )
            listed = _expand(found, detail) if quick or not unexpected else None
            if isinstance(test, Sql) and test.op is Op.PRESENT and not detail.shows_rows:
                listed = [(None,)] * min(unexpected, detail.examples or unexpected)
            result |= yield from self._examples(table, test, detail, listed)
        return Judgement(seen == 0 or (seen - unexpected) / seen >= self.mostly, result)

    def failing(self, table: Table, shown: Sql, test: Test | None = None) -> Steps[Sql]:
        """A SELECT of `shown` for each row that breaks the rule, in stored order."""
        examined = all_of(table.selected, self.examined(table))
        test = test or (yield from self.test(table))
        if isinstance(test, Rejections):
            (found,) = yield (replace(test, where=examined, examples=None),)
            test = untrue(Column.of("", "VARCHAR", test.value).is_in(value for (value,), _ in found.examples))
        if isinstance(test, Sql):
            return Op.SELECT(shown, table.relation, all_of(examined, untrue(test)))
        if isinstance(test, Unique):
            test = Across(Sql("(count(*) OVER (PARTITION BY {}) = 1)", joined(", ", test.key)))
        numbered = Op.NUMBERED(_POSITION, table.relation, examined)
        return Op.QUALIFY(shown, numbered, untrue(test.predicate), _POSITION)

    def _examples(
        self, table: Table, test: Test, detail: ResultFormat, listed: list[tuple[Any, ...]] | None
    ) -> Steps[dict[str, Any]]:
        index = detail.unexpected_index_column_names or ()
        names = [*self.subjects, *index, *(table.types if detail.include_unexpected_rows else ())]
        if listed is None:
            select = yield from self.failing(table, joined(", ", (Name(table.column(n).name) for n in names)), test)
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
