"""Whether a report's figures would be changed by its issuer's masks or row filters."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from karhutla_dq.errors import Code, Refused
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.sql.select import parse_select
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.access.masked_use import MaskedColumns, Misuse
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.versions import TableVersion


def problems_of_issuer(reading: Reading, report: Report, values: Mapping[str, Any]) -> list[GateProblem]:
    """The caller's own, if it may issue the report. Anyone else is told of them only if no issuer is free of them."""
    access = reading.access
    issuers = [access] if access.roles.intersection(report.roles) else access.holders_of(report.roles)
    found: list[GateProblem] = []
    for issuer in issuers:
        who = access.caller.identity if issuer is access else "its issuer"
        if not (found := limits_of_issuer(reading, issuer, who, report, values)):
            break
    return found


def limits_of_issuer(
    reading: Reading, issuer: Access, who: str, report: Report, values: Mapping[str, Any]
) -> list[GateProblem]:
    """Each way in which one issuer's row filters or masks could change the report."""
    return [*_filters(reading, issuer, who, report), *mask_problems(reading, issuer, who, report, values)]


def local_tables(reading: Reading, *queries: str) -> list[TableVersion]:
    """The tables that the queries read here. On another engine, masks and filters refuse the query itself."""
    names = filter(reading.is_queried_here, sorted(reading.reach(*queries).tables))
    return [stored for table in names if (stored := reading.find(table))]


def _filters(reading: Reading, issuer: Access, who: str, report: Report) -> Iterator[GateProblem]:
    if issuer.policy.filtered_tables and not report.allow_row_filters:
        for stored in local_tables(reading, *report.queries):
            if issuer.row_filtered(stored.table):
                cause = f"A row filter in config/policy.yaml hides some of its rows from {who}"
                step = "Issue the report as someone who sees every row, or give it `allow_row_filters: true`."
                yield GateProblem.of(stored.table, Reason.ROW_FILTER, cause, step)


def mask_problems(
    reading: Reading, issuer: Access, who: str, report: Report, values: Mapping[str, Any]
) -> Iterator[GateProblem]:
    """Each use of a column that `issuer` sees masked, by which a figure or an assert could change."""
    subjects = {check.sql: f"The assert {check.name!r}" for check in report.asserts}
    subjects |= {sql: f"The sheet {name!r}" for name, sql in report.sheets.items()}
    for sql in report.queries:
        subject = subjects.get(sql, "The report")
        masked = MaskedColumns.of(reading, issuer, local_tables(reading, sql))
        if not any(masked.each()) or not all(map(reading.find, reading.reach(sql).tables)):
            continue  # With a table missing, it cannot run.
        names = parse_select(sql).parameters
        if any(fold(name) not in report.parameters for name in names):
            continue  # It is refused for that.
        given = {name: [values.get(fold(name), report.parameters[fold(name)].example)] for name in names}
        parameters = pa.table(given) if given else None
        try:
            reading.require_no_misuse(masked, sql, parameters)
        except Misuse as misuse:
            if misuse.followed or _binds(reading, sql, parameters):
                table = _table_holding(masked, misuse)
                yield GateProblem.of(table, Reason.MASKED, f"{subject} {misuse.cause}", misuse.next_step(who))


def _binds(reading: Reading, sql: str, parameters: pa.Table | None) -> bool:
    """False if the query has a mistake of its own. Running it says so, and gives no figure."""
    try:
        reading.describe(sql, parameters)
    except Refused as refusal:
        return refusal.code is not Code.BAD_SQL
    return True


def _table_holding(masked: MaskedColumns, misuse: Misuse) -> TableName:
    return next(
        table
        for table, _, value in masked.each()
        if value.column == misuse.value.column and value.copied == misuse.value.copied
    )
