"""The verifier's actions: dq_snapshot before validating, and dq_publish or dq_publish_slices after."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from pydantic import Field

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.project.files import Table
from karhutla_dq.project.partitions import chosen_by, require_unmasked, slice_labelled
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.types.queries import CustomSqlCheck
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record.due import basis_of
from karhutla_dq.warehouse.record.gating import view_id, views_of_reports
from karhutla_dq.warehouse.record.judgement import Beyond, Columns, Judge, Judgement, Sight
from karhutla_dq.warehouse.record.ledger import Ledger
from karhutla_dq.warehouse.record.payload import Publish, PublishSlices, read_body
from karhutla_dq.warehouse.storage.storage import Reading

RUNNER = "dq_runner"
_REPLY = ("validation_id", "snapshot_id", "success", "failed_critical", "failed_warning", "suite")
_CANNOT_BE_READ = (Status.NOT_FOUND, Status.PERMISSION_DENIED, Status.INVALID_ARGUMENT)


class _SnapshotRequest(Strict):
    table: Table
    since: list[str] = Field(default=[], max_length=100)


class Publishing:
    def __init__(self, project: Project, ledger: Ledger) -> None:
        self._project = project
        self._ledger = ledger
        # A mask or a filter that is lifted between snapshot and publish was still on the rows that were validated.
        self._narrowed: dict[tuple[str, TableName], Sight] = {}

    def snapshot(self, reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        access.require_role(RUNNER)
        request = read_body("dq_snapshot", _SnapshotRequest, body)
        own = _sight(reading, request.table)
        rules = [rule for file in self._project.suites.of(own.table) if file.suite for rule in file.suite.rules]
        tables = {table for rule in rules for table in _other_tables(reading, rule, own.table) or ()}
        others = [_other_sight(reading, table) for table in sorted(tables)]
        for sight in (own, *others):
            if sight.masks or not sight.whole:
                self._narrowed[access.caller.identity, sight.table] = sight
            else:
                self._narrowed.pop((access.caller.identity, sight.table), None)
        return {
            "table": str(own.table),
            "snapshot_id": own.snapshot_id,
            "columns": own.columns,
            "collated": reading.is_collated(own.table),
            "rows": own.rows if own.whole else None,
            "masks": own.masks,
            "tagged": sorted(own.tagged),
            "access": access.digest,
            "identity": access.caller.identity,
            "limited": access.resource_group is not None,
            "appended_since": [earlier for earlier in request.since if reading.appended_since(own.table, earlier)],
            "reads": {str(other.table): other.snapshot_id for other in others},
        }

    def publish(self, reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        access.require_role(RUNNER)
        (receipt,) = self._publish(reading, access, [read_body("dq_publish", Publish, body)])
        return receipt

    def publish_slices(self, reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        """All or none, as one object in the archive. Each receipt's `results` holds only those that failed."""
        access.require_role(RUNNER)
        receipts = self._publish(reading, access, list(read_body("dq_publish_slices", PublishSlices, body).singly()))
        return {"slices": [each | {"results": [e for e in each["results"] if not e["success"]]} for each in receipts]}

    def _publish(self, reading: Reading, access: Access, requests: Sequence[Publish]) -> list[dict[str, Any]]:
        """The requests differ only in their slices and their rules' results."""
        request = requests[0]
        given = {**(request.reads or {}), request.table: request.snapshot_id}

        @cache
        def as_validated(table: TableName) -> Sight:
            sight = (_sight if table == request.table else _other_sight)(reading, table)
            if given.get(table, sight.snapshot_id) != sight.snapshot_id:
                reason = f"{sight.table} changed during validation. Take a new snapshot and validate again."
                raise Refused(Status.FAILED_PRECONDITION, reason)
            before = self._narrowed.get((access.caller.identity, table), sight)
            return replace(sight, masks={**sight.masks, **before.masks}, whole=sight.whole and before.whole)

        def beyond_of(rule: Rule) -> Beyond | None:
            if (tables := _other_tables(reading, rule, own.table)) is None:
                return None
            others = [as_validated(table) for table in tables]
            return Beyond(others, _columns_beyond(reading, rule, own, others))

        own = as_validated(request.table)
        judge = Judge(request.result, own, self._project.suites.of(own.table), beyond_of, datetime.now(UTC))
        if request.batch is None:
            judgements = [judge.judge(request)]
            judgements[0].views = views_of_reports(self._project, reading, own.table)
            if judge.suite and judge.has_every_rule and None not in judgements[0].reads.values():
                judgements[0].basis = basis_of(reading, own.table, judge.suite, judgements[0].views)
        else:
            config = self._project.declared.config_of(own.table)
            judgements = [_judge_slice(judge, each, own, config) for each in requests]
        rows = self._ledger.append_all(own.table, own.snapshot_id, judgements, access.caller.identity)
        return [_receipt(row, found) for row, found in zip(rows, judgements, strict=True)]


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
    found.batch = one.label if one else None
    return found


def _receipt(row: dict[str, Any], found: Judgement) -> dict[str, Any]:
    return {name: row[name] for name in _REPLY} | {
        "table": row["table_name"],
        "known_suite": found.suite is not None,
        "covered": found.covers_suite,
        "partial": found.partial is not None,
        "notes": found.notes,
        "results": found.results,
    }


def _sight(reading: Reading, name: TableName) -> Sight:
    snapshot = reading.snapshot(name)
    table = snapshot.table
    tagged, masks, whole = frozenset(reading.tags(table)), reading.masks(table), reading.sees_whole(table)
    return Sight(table, snapshot.snapshot_id, snapshot.rows, snapshot.columns, tagged, masks, whole)


def _other_sight(reading: Reading, name: TableName) -> Sight:
    definition = view_id(reading, name)
    return Sight(name, definition, 0, {}, frozenset(), {}, True, is_view=True) if definition else _sight(reading, name)


def _columns_beyond(reading: Reading, rule: Rule, own: Sight, others: list[Sight]) -> Columns:
    if isinstance(rule.check, CustomSqlCheck):
        queries = list(rule.queries(own.table))
    elif rule.columns is None:
        return {sight.table: frozenset(map(fold, sight.columns)) for sight in (own, *others)}
    elif not any(other.is_view for other in others):
        return rule.check.reads_elsewhere()
    else:  # a view may give any column any name
        joined = rule.check.reads_elsewhere().items()
        queries = [f"SELECT {', '.join(map(quote, columns)) or 1} FROM {table.sql}" for table, columns in joined]
    read: dict[TableName, frozenset[str]] = {}
    for sql in queries:
        read |= {table: read.get(table, frozenset()) | more for table, more in reading.columns_read(sql).items()}
    return read


def _other_tables(reading: Reading, rule: Rule, own: TableName) -> set[TableName] | None:
    """With the views on the way. None if the runner cannot run the rule's SQL."""
    try:
        tables = {table for sql in rule.queries(own) for table in reading.tables_read(sql)} - {own}
        views = {view for sql in rule.queries(own) for view in reading.views_read(sql)}
        return {reading.snapshot(table).table for table in tables} | views
    except Refused as refusal:
        if refusal.status not in _CANNOT_BE_READ:
            raise
        return None
