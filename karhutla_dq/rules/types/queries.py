"""Row counts, other tables and custom SQL."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, field_validator

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, split_name
from karhutla_dq.rules.check import Bounded, Check, Judgement, Number, Share
from karhutla_dq.rules.metrics import Count, Query, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import BATCH, Literal, Op, Sql, table_named

_MOST_ROWS_SHOWN = 200


def _statement(written: str) -> str:
    """`{batch}` filled in, doubled braces undone, and no closing semicolon."""
    filled = re.sub(r"\{\{|\}\}|\{batch\}", lambda found: BATCH if len(found[0]) > 2 else found[0][0], written)
    return re.sub(r";[\s;]*(--[^\n']*\s*)?\Z", "", filled.strip())


def _table_name(written: str) -> str:
    try:
        TableName.qualify(*split_name(written))
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return written


def over_batch(relation: Sql, build: Callable[..., Sql], *statements: str) -> Query:
    """The query that `build` makes of users' statements, in which `{batch}` reads the relation."""
    # The line break ends a comment on a statement's last line.
    bracketed = [Sql(f"({statement}\n)") for statement in statements]
    return Query(Op.OVER_BATCH(relation, build(*bracketed)), written_by_user=statements)


def _first_rows(statement: Sql) -> Sql:
    return Op.LIMIT(Op.ROWS_AS_STRUCTS(statement), Literal(_MOST_ROWS_SHOWN))


class RowCountCheck(Check):
    def table_rows(self, result: dict[str, Any]) -> Any:
        return result.get("observed_value")


class ExpectTableRowCountToBeBetween(Bounded, RowCountCheck):
    says = "the number of rows is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        (rows,) = yield (Count(table.selected),)
        return self.within(rows)


class ExpectTableRowCountToEqual(RowCountCheck):
    says = "the number of rows is {value}"
    value: Number

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        (rows,) = yield (Count(table.selected),)
        return Judgement(rows == self.value, {"observed_value": rows})


class ExpectTableRowCountToEqualOtherTable(Check):
    """A `row_condition` filters this table only."""

    says = "the number of rows equals that of {other_table_name}"
    other_table_name: Annotated[str, AfterValidator(_table_name)]

    def _count_other(self) -> str:
        return Sql("SELECT count(*) FROM {}", table_named(split_name(self.other_table_name))).text

    def queries(self, table: TableName) -> tuple[str, ...]:
        return (self._count_other(),)

    def variant(self) -> str:
        return self.other_table_name + super().variant()

    def table_rows(self, result: dict[str, Any]) -> Any:
        observed = result.get("observed_value")
        return observed.get("self") if isinstance(observed, dict) else None

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        rows, ((other,),) = yield Count(table.selected), Query(Sql(self._count_other()), (self._count_other(),))
        return Judgement(rows == other, {"observed_value": {"self": rows, "other": other}})


class CustomSqlCheck(Check):
    row_condition: None = None
    judges: ClassVar[str] = "*"
    """What it takes from each statement's rows."""

    @property
    def has_users_sql(self) -> bool:
        return True

    def statements(self) -> tuple[str, ...]:
        raise NotImplementedError

    def reads(self) -> None:
        return None

    def queries(self, table: TableName) -> tuple[str, ...]:
        template = f"SELECT {self.judges} FROM {{}} AS found"
        return tuple(over_batch(Sql(table.sql), partial(Sql, template), each).select.text for each in self.statements())

    @field_validator("unexpected_rows_query", check_fields=False)
    @classmethod
    def _trimmed_as_gx_does(cls, query: str) -> str:
        return query.rstrip("; \t\r\n\v\f")

    def variant(self) -> str:
        return re.sub(r"\b\d[\d.]*|\s+", "", "".join(self.statements())).lower()


class UnexpectedRowsExpectation(CustomSqlCheck):
    """One SELECT, in which `{batch}` is the table and `{{` a brace."""

    says = "this query finds no row: {unexpected_rows_query}"
    judges = "count(*)"
    unexpected_rows_query: str

    def statements(self) -> tuple[str, ...]:
        return (_statement(self.unexpected_rows_query),)

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        counted = partial(Sql, "SELECT count(*) FROM {} AS found")
        (((count,),),) = yield (over_batch(table.relation, counted, *self.statements()),)
        result = {"observed_value": count}
        if detail.examples is None:
            (rows,) = yield (over_batch(table.relation, _first_rows, *self.statements()),)
            result["details"] = {"unexpected_rows": [row for (row,) in rows]}
        return Judgement(count == 0, result)


class ExpectQueryResultsToMatchComparison(CustomSqlCheck):
    """Compares all rows, as multisets, by column position. Both queries run on the database being validated."""

    says = "{base_query} gives the same rows as {comparison_query}"
    base_query: str
    comparison_data_source_name: str
    comparison_query: str
    mostly: Share = 1

    def statements(self) -> tuple[str, ...]:
        return _statement(self.base_query), _statement(self.comparison_query)

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        template = (
            "SELECT (SELECT count(*) FROM {0} AS base), (SELECT count(*) FROM {1} AS other),"
            " (SELECT count(*) FROM ({0} INTERSECT ALL {1}) AS shared)"
        )
        (((*sizes, matches),),) = yield (over_batch(table.relation, partial(Sql, template), *self.statements()),)
        percent = (1 - matches / max(sizes)) * 100 if max(sizes) else 0.0
        result = {"unexpected_count": max(sizes) - matches, "unexpected_percent": percent}
        return Judgement(100 - percent >= self.mostly * 100, result)
