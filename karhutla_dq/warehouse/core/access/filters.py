"""A policy's row filters, as one condition with the caller's claims in it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from karhutla_dq.errors import DataError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.policy import Policy, claim_value
from karhutla_dq.readers.scratch import literal
from karhutla_dq.sql.select import read_tree
from karhutla_dq.sql.tokens import fill_parameters
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.access.rewrite import Rewrite

_CLAIM = re.compile(r"('?)\{\{\s*claim\.([^{}\s]+)\s*\}\}\1")


class RowFilter(NamedTuple):
    sql: str
    can_fail: bool
    """It has a subquery, so TRY cannot turn its errors into hidden rows."""


class _Template(NamedTuple):
    sql: str
    """The condition, with $1, $2... in place of the claims."""
    claims: tuple[str, ...]
    has_subquery: bool
    tables: frozenset[TableName]


def row_filter(access: Access, table: TableName) -> RowFilter | None:
    try:
        templates = [_read_template(text) for text in access.row_filters(table)]
    except DataError as error:
        problem = f"The row filter on {table} in config/policy.yaml cannot be read. {error}"
        raise Refused(Status.PERMISSION_DENIED, problem) from None
    if not templates:
        return None
    conditions = [_fill(template, access.caller.claims) for template in templates]
    return RowFilter(" OR ".join(conditions), any(template.has_subquery for template in templates))


def claims_in(text: str) -> list[str]:
    """The names of the claims that a filter uses."""
    return [match[2] for match in _CLAIM.finditer(text)]


def read_by_filters(policy: Policy) -> set[TableName]:
    """The tables and views that any role's filters name."""
    return tables_named(text for role in policy.roles.values() for text in role.row_filters.values())


def tables_named(filters: Iterable[str]) -> set[TableName]:
    """The tables and views that these filters name."""
    names: set[TableName] = set()
    for text in filters:
        with suppress(DataError):  # Its table is refused.
            names |= _read_template(text).tables
    return names


@lru_cache(maxsize=256)
def _read_template(text: str) -> _Template:
    claims: list[str] = []

    def number(match: re.Match[str]) -> str:
        claims.append(match[2])
        return f" ${len(claims)} "

    condition = _CLAIM.sub(number, text)
    if "{{" in condition:
        raise DataError("Write a claim as {{claim.NAME}}")
    prefix = "SELECT 1 WHERE "
    rewrite = Rewrite(f"{prefix}({condition}\n)")
    read_tree(prefix + condition)  # on its own too, so that its brackets are known to balance
    if len(rewrite.select.parameters) != len(claims):
        raise DataError("A claim stands for a whole value, and cannot be part of a string: join the two with ||")
    # A filter reads other tables with the policy's authority, not the caller's.
    places = {reference: table.parts for reference in rewrite.select.references if (table := reference.table())}
    if any(reference.kind != "table" for reference in rewrite.select.references):
        raise DataError("It may read tables only")
    rewrite.place(places)
    has_subquery = any(node["class"] == "SUBQUERY" for node in rewrite.survey.expressions)
    return _Template(rewrite.sql().removeprefix(prefix), tuple(claims), has_subquery, frozenset(rewrite.select.tables))


def _fill(template: _Template, claims: Mapping[str, Any]) -> str:
    values = [_value_sql(claim_value(claims, name)) for name in template.claims]
    if None in values:  # not NULL, which `x = claim OR claim IS NULL` would let through
        return "false"
    sql = fill_parameters(template.sql, {str(number): str(value) for number, value in enumerate(values, 1)})
    return f"({sql})" if template.has_subquery else f"TRY({sql})"


def _value_sql(value: Any, *, in_list: bool = False) -> str | None:
    if isinstance(value, list) and not in_list:
        items = [_value_sql(item, in_list=True) for item in value]
        return None if None in items else f"[{', '.join(map(str, items))}]"
    if isinstance(value, bool) or (in_list and isinstance(value, int)):
        return str(value)
    if isinstance(value, str | int | float) and not re.search("[\0\ud800-\udfff]", str(value)):
        return literal(value)  # a string literal takes the type of the column that it meets
    return None
