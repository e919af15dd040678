"""The verifier's actions: dq_snapshot before validating, and dq_publish or dq_publish_slices after."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial

from pydantic import Field

from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.partitions import chosen_by, require_unmasked, slice_labelled
from karhutla_dq.project.policy import RUNNER
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.bodies import Json, OneTable, read_body
from karhutla_dq.protocol.publishing import Publish, PublishSlices
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.ledger.basis import basis_of, views_of_reports
from karhutla_dq.warehouse.core.ledger.judgement import Judge, Judgement
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.runner_view import Sight, others_of, reads_of, sight_of, sight_of_other

_REPLY = ("validation_id", "snapshot_id", "success", "failed_critical", "failed_warning", "suite")


class _SnapshotRequest(OneTable):
    since: list[str] = Field(default=[], max_length=100)


def table_state(reading: Reading, body: Json) -> Json:
    """What any reader may know of a table."""
    return _described(reading, sight_of(reading, read_body("dq_table", OneTable, body).table))


class Publishing:
    def __init__(self, project: Project, ledger: Ledger) -> None:
        self._project = project
        self._ledger = ledger
        # A mask or a filter that is lifted between snapshot and publish was still on the rows that were validated.
        self._narrowed: dict[tuple[str, TableName], Sight] = {}

    def snapshot(self, reading: Reading, body: Json) -> Json:
        access = reading.access
        access.require_role(RUNNER)
        request = read_body("dq_snapshot", _SnapshotRequest, body)
        own = sight_of(reading, request.table)
        rules = [rule for file in self._project.suites.of(own.table) if file.suite for rule in file.suite.rules]
        tables = {table for rule in rules for table in others_of(reading, rule, own.table) or ()}
        others = [sight_of_other(reading, table) for table in sorted(tables)]
        for sight in (own, *others):
            if sight.masks or not sight.whole:
                self._narrowed[access.caller.identity, sight.table] = sight
            else:
                self._narrowed.pop((access.caller.identity, sight.table), None)
        return _described(reading, own) | {
            "access": access.digest,
            "identity": access.caller.identity,
            "limited": access.resource_group is not None,
            "appended_since": [earlier for earlier in request.since if reading.appended_since(own.table, earlier)],
            "reads": {str(other.table): other.snapshot_id for other in others},
        }

    def publish(self, reading: Reading, body: Json) -> Json:
        reading.access.require_role(RUNNER)
        (receipt,) = self._publish(reading, [read_body("dq_publish", Publish, body)])
        return receipt

    def publish_slices(self, reading: Reading, body: Json) -> Json:
        """All or none, as one object in the archive. Each receipt's `results` holds only those that failed."""
        reading.access.require_role(RUNNER)
        receipts = self._publish(reading, list(read_body("dq_publish_slices", PublishSlices, body).singly()))
        return {"slices": [each | {"results": [e for e in each["results"] if not e["success"]]} for each in receipts]}

    def _publish(self, reading: Reading, requests: Sequence[Publish]) -> list[Json]:
        """The requests differ only in their slices and their rules' results."""
        request, identity = requests[0], reading.access.caller.identity
        given = {**(request.reads or {}), request.table: request.snapshot_id}

        @cache
        def as_validated(table: TableName) -> Sight:
            sight = (sight_of if table == request.table else sight_of_other)(reading, table)
            if given.get(table, sight.snapshot_id) != sight.snapshot_id:
                reason = f"{sight.table} changed during validation. Take a new snapshot and validate again."
                raise Refused(Status.FAILED_PRECONDITION, reason, Code.SNAPSHOT_CHANGED)
            before = self._narrowed.get((identity, table), sight)
            return replace(sight, masks={**sight.masks, **before.masks}, whole=sight.whole and before.whole)

        own = as_validated(request.table)
        files = self._project.suites.of(own.table)
        judge = Judge(request, own, files, partial(reads_of, reading, own, as_validated), datetime.now(UTC))
        if request.batch is None:
            judgements = [whole := judge.judge(request)]
            whole.views = views_of_reports(self._project, reading, own.table)
            if judge.suite and judge.has_every_rule and None not in whole.reads.values():
                whole.basis = basis_of(reading, own.table, judge.suite)
        else:
            config = self._project.declared.config_of(own.table)
            judgements = [_judge_slice(judge, each, own, config) for each in requests]
        rows = self._ledger.append_all(own.table, own.snapshot_id, judgements, identity)
        return [_receipt(row, found) for row, found in zip(rows, judgements, strict=True)]


def _described(reading: Reading, sight: Sight) -> Json:
    return {
        "table": str(sight.table),
        "snapshot_id": sight.snapshot_id,
        "columns": sight.columns,
        "collated": reading.is_collated(sight.table),
        "rows": sight.rows if sight.whole else None,
        "masks": sight.masks,
        "tagged": sorted(sight.tagged),
    }


def _judge_slice(judge: Judge, request: Publish, own: Sight, config: TableConfig) -> Judgement:
    """A label that names no slice of the table is the client's own text, and is not kept."""
    one = slice_labelled(request.batch or "", config.partition, config.batches)
    if one:
        require_unmasked(one, config.partition, own.masks)
    # The minimum of the rows that a tagged column picks out tells of that column.
    columns = [fold(name) for name in own.columns]
    choosing = chosen_by(one, config.partition, columns) if one else columns
    found = judge.judge(request, keep_observed=own.tagged.isdisjoint(choosing))
    if found.observed_from:
        found.observed_from[own.table].update(choosing)
    if one:
        found.batch, found.batch_from = one.label, choosing
    return found


def _receipt(row: Json, found: Judgement) -> Json:
    return {name: row[name] for name in _REPLY} | {
        "table": row["table_name"],
        "known_suite": found.suite is not None,
        "covered": found.covers_suite,
        "partial": found.partial is not None,
        "notes": found.notes,
        "results": found.results,
    }
