"""The verifier's actions: dq_snapshot before validating, and dq_publish or dq_publish_slices after."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial

from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.partitions import chosen_by, require_unmasked, slice_labelled
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.publishing import Publish, PublishSlices, Receipt, SliceReceipts
from karhutla_dq.protocol.tables import DescribeTable, Mask, RunnerSnapshot, TableState, TakeSnapshot
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.warehouse.core.access.masks import breaks_key
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.ledger.basis import basis_of, views_of_reports
from karhutla_dq.warehouse.core.ledger.judgement import Judge, JudgedValidation
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.remote_builds import builds_seen
from karhutla_dq.warehouse.core.ledger.runner_view import RunnerView, others_of, reads_of, view_of, view_of_other


def describe_table(reading: Reading, request: DescribeTable) -> TableState:
    return _described(reading, view_of(reading, request.table))


class Publishing:
    def __init__(self, project: Project, ledger: Ledger) -> None:
        self._project = project
        self._ledger = ledger
        # A mask or a filter that is lifted between snapshot and publish was still on the rows that were validated.
        self._narrowed: dict[tuple[str, TableName], RunnerView] = {}

    def snapshot(self, reading: Reading, request: TakeSnapshot) -> RunnerSnapshot:
        access = reading.access
        own = view_of(reading, request.table)
        rules = [rule for file in self._project.suites.of(own.table) if file.suite for rule in file.suite.rules]
        tables = {table for rule in rules for table in others_of(reading, rule, own.table) or ()}
        others = [view_of_other(reading, table) for table in sorted(tables)]
        for seen in (own, *others):
            if seen.masks or not seen.whole:
                self._narrowed[access.caller.identity, seen.table] = seen
            else:
                self._narrowed.pop((access.caller.identity, seen.table), None)
        return RunnerSnapshot(
            **dict(_described(reading, own)),
            access=digest_of([access.policy_digest, *(sorted(seen.masks.items()) for seen in (own, *others))]),
            identity=access.caller.identity,
            limited=access.resource_group is not None,
            appended_since=[earlier for earlier in request.since if reading.appended_since(own.table, earlier)],
            reads={other.table: other.snapshot_id for other in others},
        )

    def publish(self, reading: Reading, request: Publish) -> Receipt:
        (receipt,) = self._publish(reading, [request])
        return receipt

    def publish_slices(self, reading: Reading, request: PublishSlices) -> SliceReceipts:
        """All or none, as one object in the archive."""
        return SliceReceipts(slices=self._publish(reading, list(request.singly()), only_failures=True))

    def _publish(self, reading: Reading, requests: Sequence[Publish], *, only_failures: bool = False) -> list[Receipt]:
        """The requests differ only in their slices and their rules' results."""
        request, identity = requests[0], reading.access.caller.identity
        given = {**(request.reads or {}), request.table: request.snapshot_id}

        @cache
        def as_validated(table: TableName) -> RunnerView:
            seen = (view_of if table == request.table else view_of_other)(reading, table)
            if given.get(table, seen.snapshot_id) != seen.snapshot_id:
                reason = f"{seen.table} changed during validation. Take a new snapshot and validate again."
                raise Refused(Status.FAILED_PRECONDITION, reason, Code.SNAPSHOT_CHANGED)
            before = self._narrowed.get((identity, table), seen)
            return replace(seen, masks={**seen.masks, **before.masks}, whole=seen.whole and before.whole)

        own = as_validated(request.table)
        files = self._project.suites.of(own.table)
        reads, key = partial(reads_of, reading, own, as_validated), partial(breaks_key, self._project.state)
        judge = Judge(request, own, files, reads, datetime.now(UTC), key)
        if request.batch is None:
            judgements = [whole := judge.judge(request)]
            if (stored := reading.find(own.table)) and stored.origin:
                whole.contents, whole.origin = stored.contents_id(reading.fingerprint(stored)), stored.origin
            whole.views = views_of_reports(self._project, reading, own.table)
            if judge.suite and judge.has_every_rule and None not in whole.reads.values():
                whole.basis = basis_of(reading, own.table, judge.suite)
        else:
            config = self._project.declared.config_of(own.table)
            judgements = [_judge_slice(judge, each, own, config) for each in requests]
        builds = builds_seen(reading, own.table, self._ledger.build) if request.batch is None else {}
        ids = self._ledger.append_all(own.table, own.snapshot_id, judgements, identity, builds)
        return [_receipt(own, *each, only_failures) for each in zip(ids, judgements, strict=True)]


def _described(reading: Reading, seen: RunnerView) -> TableState:
    return TableState(
        table=seen.table,
        snapshot_id=seen.snapshot_id,
        columns=dict(seen.columns),
        collated=reading.is_collated(seen.table),
        rows=seen.rows if seen.whole else None,
        masks={column: Mask(*mask) for column, mask in seen.masks.items()},
        tagged=sorted(seen.tagged),
    )


def _judge_slice(judge: Judge, request: Publish, own: RunnerView, config: TableConfig) -> JudgedValidation:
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


def _receipt(own: RunnerView, validation_id: str, found: JudgedValidation, only_failures: bool) -> Receipt:
    return Receipt(
        validation_id=validation_id,
        table=own.table,
        snapshot_id=own.snapshot_id,
        success=all(entry.success for entry in found.results),
        failed_critical=found.failed("critical"),
        failed_warning=found.failed("warning"),
        suite=found.suite,
        known_suite=found.suite is not None,
        covered=found.covers_suite,
        partial=found.partial is not None,
        notes=found.notes,
        results=[entry for entry in found.results if not (only_failures and entry.success)],
    )
