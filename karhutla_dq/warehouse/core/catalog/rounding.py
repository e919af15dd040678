"""Refuses a report, or a table's SQL, in which DuckDB would round a number unasked.

A sum or a product of decimals is 38 digits wide. To join it with a number that has more decimals, in a CASE or a
UNION, DuckDB rounds that number.
"""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from karhutla_dq.errors import Refused, Status
from karhutla_dq.sql.kinds import MAX_DIGITS
from karhutla_dq.warehouse.core.access.tag_flow import UNCERTAIN, plan_of
from karhutla_dq.warehouse.core.catalog.reach import Reach
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.transaction import Transaction

_WIDEST = re.compile(rf"(?i)\b(?:DECIMAL|NUMERIC)\s*\(\s*{MAX_DIGITS}\s*(?:,\s*(\d+)\s*)?\)")
_CAST = re.compile(rb"(?i)::|(?:try_)?cast\s*\(")


def require_no_rounding(reading: Reading, sql: str, parameters: pa.Table) -> None:
    """For a report's query that the caller has been allowed to run."""
    values = parameters if parameters.num_columns else None
    refuse_rounding(reading, "The report", reading.reach(sql), lambda: reading.to_plan(sql, values))


def refuse_rounding(transaction: Transaction, subject: str, reach: Reach, to_plan: Callable[[], str]) -> None:
    """`to_plan` gives the query with its names resolved. One on another engine follows that engine's rules."""
    if not all(map(transaction.is_queried_here, (*reach.tables, *reach.views))):
        return
    try:
        plan = plan_of(transaction, planned := to_plan())
    except UNCERTAIN:
        reason = f"{subject} cannot be checked for numbers that DuckDB would round, since DuckDB gives no plan of it"
        raise Refused(Status.INVALID_ARGUMENT, f"{reason}. Split it into simpler tables with `sql`.") from None
    in_views = {int(scale or 0) for text in reach.views.values() for scale in _WIDEST.findall(text)}
    found = [(cast, had, kept, _is_written(cast, planned, kept in in_views)) for cast, had, kept in _roundings(plan)]
    # A cast that is used again through its alias has the alias's place, so it is known by its column.
    columns = {(_column(cast), had, kept) for cast, had, kept, is_written in found if is_written and _column(cast)}
    for cast, had, kept, is_written in found:
        if not is_written and (_column(cast), had, kept) not in columns:
            raise Refused(
                Status.INVALID_ARGUMENT,
                f"{subject} would round a number from {had} decimals to {kept}, to put it beside a sum or a product "
                f"in a CASE, coalesce or UNION. Cast that sum or product to DECIMAL({MAX_DIGITS}, {had}), or round "
                "the number yourself.",
            )


def _is_written(cast: dict[str, Any], sql: str, may_be_in_a_view: bool) -> bool:
    """True if the author asked for this cast. One that DuckDB adds has its operand's place in the text."""
    start, length = _place(cast)
    if (operand := _place(cast["children"][0]))[1]:
        return (start, length) != operand
    # A column's place is not in the plan, so the text must tell. A place in a view is one in text that is not kept.
    is_here = _CAST.match(sql.encode(), start) if start < sys.maxsize else None
    return bool(is_here) or (may_be_in_a_view and length >= len("::DECIMAL(38)"))


def _column(cast: dict[str, Any]) -> str | None:
    operand = cast["children"][0]
    return operand["alias"] if operand["type"] == "BOUND_REF" else None


def _place(expression: dict[str, Any]) -> tuple[int, int]:
    return expression.get("query_location", sys.maxsize), expression.get("query_location_length", 0)


def _roundings(node: Any) -> Iterator[tuple[dict[str, Any], int, int]]:
    """Each cast to the widest DECIMAL that loses some decimals, with their number before and after."""
    if isinstance(node, dict):
        if node.get("type") == "OPERATOR_CAST" and (to := _decimal(node["return_type"])) and to[0] == MAX_DIGITS:
            had = _decimals_of(node["children"][0])
            if had > to[1]:
                yield node, had, to[1]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _roundings(child)


def _decimal(kind: dict[str, Any]) -> tuple[int, int] | None:
    """A DECIMAL's width and decimals."""
    return (kind["type_info"]["width"], kind["type_info"]["scale"]) if kind.get("id") == "DECIMAL" else None


def _decimals_of(expression: dict[str, Any]) -> int:
    """The decimals that an expression's values can have. A constant such as 0.000 has none."""
    constant = expression.get("value", {})
    _, scale = _decimal(constant.get("type") or expression.get("return_type", {})) or (0, 0)
    if isinstance(digits := constant.get("value"), int):
        return next(kept for kept in range(scale + 1) if digits % 10 ** (scale - kept) == 0)
    return scale
