"""How much money each row of a split holds, for the rule that bounds the share that is set aside."""

import re

from karhutla_dq.rules.table import Column
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Literal, Sql

_LARGEST = Sql("1e290")  # so that no sum overflows
_GROUPED = Literal(r"\s*[-+(]?\d{1,3}([., ']\d{3})*([.,]\d{1,2})?\)?\s*")
_CENTS = Literal(r"[.,]\d{1,2}\D*$")
_MONEY = re.compile(
    r"(?i)(?<![a-z])(?:amount|amt|balance|price|cost|fee|debit|credit|salary|revenue|principal|outstanding|exposure"
    r"|saldo|nominal)s?(?![a-z])"
)
_CODE = re.compile(r"(?i)[^a-z](?:id|key|no|number|code|type|card|cent(?:er|re)|date|score)$")


def is_named_as_money(name: str) -> bool:
    """True for `balance` or `loan_amount_idr`, and not for `balance_id` or `cost_center`."""
    return bool(_MONEY.search(name)) and not _CODE.search(name)


def has_fraction(column: Column) -> Sql:
    """Whether a text is a number with a fraction. The cheapest tests come first."""
    template = (
        "CASE WHEN contains({0}, '.') OR contains({0}, ',') THEN CASE WHEN regexp_matches({0}, {1}) THEN {2} END END"
    )
    return Sql(template, column.value, Literal(r"[.,]\d"), _is_number(column))


def is_mostly_numbers(column: Column) -> Sql:
    """An aggregate: whether most of a text column's values that hold a digit are numbers."""
    template = "2 * count(*) FILTER ({}) > count(*) FILTER (regexp_matches({}, {}))"
    return Sql(template, _is_number(column), column.value, Literal(r"\d"))


def size_of(column: Column, *, set_aside: bool) -> Sql:
    """Each value's absolute size, as a DOUBLE. NULL, NaN and text with no digit count for nothing.

    A doubtful value never makes the share smaller. Set aside, "Rp 9,900,000" counts by its digits and an infinity
    outweighs all else. Among the valid rows, neither counts.
    """
    if column.kind is Kind.TEXT:
        digits = Sql("regexp_replace(regexp_replace({}, {}, ''), {}, '', 'g')", column.value, _CENTS, Literal(r"\D"))
        number = Sql("coalesce(TRY_CAST({} AS DOUBLE), TRY_CAST({} AS DOUBLE))", column.value, digits)
        number = number if set_aside else Sql("CASE WHEN {} THEN {} END", _is_number(column), number)
    elif column.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT):
        number = Sql("CAST({} AS DOUBLE)", column.value)
    else:
        raise column.wrong_type("amounts")
    template = "CASE WHEN isfinite({0}) THEN least(abs({0}), {1}) WHEN isinf({0}) THEN {2} ELSE 0 END"
    return Sql(template, number, _LARGEST, _LARGEST if set_aside else Literal(0))


def _is_number(column: Column) -> Sql:
    return Sql("(TRY_CAST({0} AS DOUBLE) IS NOT NULL OR regexp_full_match({0}, {1}))", column.value, _GROUPED)
