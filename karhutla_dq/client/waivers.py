"""Previewing, signing, listing and revoking waivers."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from typing import TYPE_CHECKING

from karhutla_dq.names import TableName, split_name
from karhutla_dq.protocol.actions import read_request
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.waivers import (
    LONGEST_TERM,
    ListedWaiver,
    ListWaivers,
    PreviewWaiver,
    RevokeWaiver,
    Waive,
    Waiver,
    WaiverPreview,
)
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.suite import Suite

if TYPE_CHECKING:
    from karhutla_dq.client.connection import Connection

__all__ = ["list_waivers", "preview_waiver", "revoke_waiver", "waive"]


def preview_waiver(
    connection: "Connection",
    table: TableName | str,
    what: str | date,
    *,
    suite: str | None = None,
    snapshot_id: str | None = None,
) -> WaiverPreview:
    """What a waiver would cover. `what` is a failing rule's name, "edited", or a missing day. It signs nothing."""
    body = {"table": str(_named(table)), "what": str(what), "suite": suite, "snapshot_id": snapshot_id}
    return connection.call(read_request("waive", PreviewWaiver, body))


def waive(
    connection: "Connection",
    preview: WaiverPreview,
    reason: str,
    until: date | str | None = None,
    *,
    digest: str | None = None,
) -> Waiver:
    """Signs what the preview showed, or raises `Refused` if that has changed.

    `until` is a date, or days from the warehouse's today, as in "7d". `digest` is an earlier preview's.
    """
    if days := re.fullmatch(r"(\d{1,5})d", str(until)):
        until = preview.latest_until - LONGEST_TERM + timedelta(days=int(days[1]))
    body = preview.model_dump(mode="json", include={"table", "what", "suite", "digest"})
    body |= {"snapshot_id": None if preview.current else preview.snapshot_id, "reason": reason, "until": until}
    return connection.call(read_request("waive", Waive, body | ({} if digest is None else {"digest": digest})))


def revoke_waiver(connection: "Connection", waiver_id: str) -> ListedWaiver:
    return connection.call(read_request("waive", RevokeWaiver, {"waiver_id": waiver_id}))


def list_waivers(connection: "Connection", table: TableName | str | None = None) -> list[ListedWaiver]:
    """Those of the tables that the caller may read, newest first, whether or not they are still in force."""
    return connection.call(ListWaivers(table=None if table is None else _named(table))).waivers


def waivers_of_results(listed: Iterable[ListedWaiver], validation_id: str) -> dict[str, Waiver]:
    """Those that cover the failures of one whole-table validation, by the rule's name."""
    covering = (each for each in listed if each.covering and each.covering.validation_id == validation_id)
    return {each.what: Waiver(**dict(each)) for each in sorted(covering, key=lambda each: each.until or date.max)}


def waivers_of_slice(
    listed: Iterable[ListedWaiver], suite: Suite | None, snapshot_id: str | None, failed: Iterable[SanitizedResult]
) -> dict[str, Waiver]:
    """The same for a slice, whose failure is waived if the whole table's waived failure holds its rows too."""
    if suite is None:
        return {}
    by_row = {rule.name for rule in suite.rules if isinstance(rule.check, RowCheck)}
    names = by_row & {each.name for each in failed if not each.error}
    on_snapshot = (each for each in listed if each.covering and each.covering.snapshot_id == snapshot_id)
    return {each.what: each for each in on_snapshot if each.suite == suite.name and each.what in names}


def _named(table: TableName | str) -> TableName:
    return table if isinstance(table, TableName) else TableName.qualify(*split_name(table))
