"""Validates slices of a warehouse table on one snapshot, and publishes them in bulk."""

from collections.abc import Iterator, Sequence
from typing import Any

from karhutla_dq.client.client import Published, dataset_of, under_masks, without_columns
from karhutla_dq.client.connection import Connection
from karhutla_dq.engine.openlineage import emit_slice
from karhutla_dq.engine.slices import Slices
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Period, Slice, require_unmasked
from karhutla_dq.project.project import Project
from karhutla_dq.rules.results import RuleResult, jsonable
from karhutla_dq.rules.suite import Suite

_RESULTS_PER_CALL = 50_000  # about 15 MB


def validate_slices(
    project: Project, connection: Connection, table: TableName, suites: Sequence[Suite], slices: Sequence[Slice]
) -> list[tuple[Slice, Published]]:
    """Each suite on each slice. A receipt's `results` holds the failed rules only."""
    snapshot = connection.action("dq_snapshot", {"table": str(table)})
    partition = project.declared.config_of(table).partition
    for one in slices:
        require_unmasked(one, partition, snapshot["masks"])
    by_time = partition and any(isinstance(one, Period) for one in slices)
    timeline = partition.timeline(snapshot["columns"], project.settings.timezone) if partition and by_time else None
    # All is measured before anything is published, so a write in between leaves nothing half done.
    with dataset_of(project, connection, snapshot) as dataset:
        ignoring = {suite.ignored for suite in suites}
        sliced = {ignored: Slices(without_columns(ignored, dataset), slices, timeline) for ignored in ignoring}
        measured = [
            (suite, sliced[suite.ignored].run(suite, under_masks(suite, snapshot["masks"]))) for suite in suites
        ]

    published: list[tuple[Slice, Published]] = []
    for suite, validations in measured:
        request = {key: snapshot[key] for key in ("table", "snapshot_id", "reads")}
        request |= {"suite_name": suite.name, "expectations": [jsonable(rule.config) for rule in suite.rules]}
        results = [
            {"batch": one.label, "results": list(map(_entry, validation.results))}
            for one, validation in zip(slices, validations, strict=True)
        ]
        receipts = _publish(connection, request, results, max(_RESULTS_PER_CALL // len(suite.rules), 1))
        published += zip(slices, map(Published, validations, receipts), strict=True)
    for one, each in published:
        emit_slice(project, each.validation, one.label, table)
    return published


def _publish(connection: Connection, request: dict[str, Any], slices: list[Any], at_once: int) -> Iterator[Any]:
    for start in range(0, len(slices), at_once):
        reply = connection.action("dq_publish_slices", request | {"slices": slices[start : start + at_once]})
        yield from reply["slices"]


def _entry(result: RuleResult) -> dict[str, Any]:
    if result.error:
        return {"success": False, "exception_info": {"raised_exception": True, "code": result.error.code.value}}
    return {"success": result.success, "result": jsonable(result.result)}
