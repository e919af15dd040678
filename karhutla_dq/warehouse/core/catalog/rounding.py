"""Refuses a report, or a table's SQL, in which DuckDB would round a number unasked.

A sum or a product of decimals is 38 digits wide. To join it with a number that has more decimals, in a CASE or a
UNION, DuckDB rounds that number.
"""

import re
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


def require_no_rounding(reading: Reading, sql: str, parameters: pa.Table) -> None:
    """For a report's query that the caller has been allowed to run."""
    values = parameters if parameters.num_columns else None
    refuse_rounding(reading, "The report", sql, reading.reach(sql), lambda: reading.to_plan(sql, values))


def refuse_rounding(transaction: Transaction, subject: str, sql: str, reach: Reach, to_plan: Callable[[], str]) -> None:
    """`to_plan` gives the query with its names resolved. One on another engine follows that engine's rules."""
    if not all(map(transaction.is_queried_here, (*reach.tables, *reach.views))):
        return
    try:
        plan = plan_of(transaction, to_plan())
    except UNCERTAIN:  # DuckDB cannot write out every plan, such as a PIVOT's.
        return
    # The plan does not say which casts the author wrote.
    written = {int(scale or 0) for text in (sql, *reach.views.values()) for scale in _WIDEST.findall(text)}
    for had, kept in _roundings(plan):
        if kept not in written:
            raise Refused(
                Status.INVALID_ARGUMENT,
                f"{subject} would round a number from {had} decimals to {kept}, to put it beside a sum or a product "
                f"in a CASE, coalesce or UNION. Cast that sum or product to DECIMAL({MAX_DIGITS}, {had}), or round "
                "the number yourself.",
            )


def _roundings(node: Any) -> Iterator[tuple[int, int]]:
    """The decimals before and after each cast to the widest DECIMAL that loses some."""
    if isinstance(node, dict):
        if node.get("type") == "OPERATOR_CAST" and (to := _decimal(node["return_type"])) and to[0] == MAX_DIGITS:
            had = _decimals_of(node["children"][0])
            if had > to[1]:
                yield had, to[1]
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
