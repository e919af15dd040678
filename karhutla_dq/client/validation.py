"""Validates a warehouse table, whole or in slices: takes a snapshot, runs the suites, and publishes the results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from karhutla_dq.client.connection import Connection
from karhutla_dq.client.dbt_seeds import require_loaded_seed
from karhutla_dq.client.metric_cache import MetricCache
from karhutla_dq.client.tables import open_snapshot
from karhutla_dq.engine.lineage_names import name_of_table
from karhutla_dq.engine.openlineage import lineage_run
from karhutla_dq.engine.plan import Progress
from karhutla_dq.engine.slices import Slices
from karhutla_dq.errors import Code, Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Period, Slice, require_unmasked
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.publishing import Publish, PublishedResult, PublishSlices, Receipt, SliceResult
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.tables import RunnerSnapshot, TakeSnapshot
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq.rules.results import RuleResult, Validation, jsonable
from karhutla_dq.rules.suite import Suite

_ATTEMPTS = 3
_RESULTS_PER_CALL = 50_000  # about 15 MB

Result = TypeVar("Result")


@dataclass(frozen=True)
class Published:
    """One suite's validation, and the warehouse's reply to it."""

    validation: Validation
    """Its observed values and error messages can quote the data."""
    receipt: Receipt

    @property
    def results(self) -> Sequence[SanitizedResult]:
        """The sanitized results. For a slice, only those that failed."""
        judged, ours = self.receipt.results, self.validation.results
        if len(judged) != len(ours):
            return judged
        # The warehouse knows a rule's name only if it has the same suite file.
        return [each.model_copy(update={"name": own.rule.name}) for each, own in zip(judged, ours, strict=True)]

    @property
    def passed(self) -> bool:
        """True if neither the runner nor the warehouse found that a critical rule failed."""
        return self.validation.passed and not self.receipt.failed_critical


@dataclass(frozen=True)
class Verification:
    """One table's suites, validated on one snapshot and, unless it was a dry run, published."""

    table: TableName
    snapshot_id: str
    published: tuple[Published, ...]
    problems: tuple[str, ...] = ()
    """Why some of the table's suite files could not be read."""
    unpublished: tuple[Validation, ...] = ()
    """The validations of a dry run."""

    @property
    def passed(self) -> bool:
        """True if every suite could be read, and passed."""
        return (
            not self.problems
            and all(each.passed for each in self.published)
            and all(each.passed for each in self.unpublished)
        )

    def __bool__(self) -> bool:
        return self.passed

    def to_json_dict(self) -> dict[str, Any]:
        """GX's Validation Result. Several suites make one, in the order of their files."""
        parts = [*(each.validation for each in self.published), *self.unpublished]
        suite = Suite(", ".join(part.suite.name for part in parts), (), "", parameters=parts[0].suite.parameters)
        results = tuple(result for part in parts for result in part.results)
        whole = Validation(suite, results, parts[0].rows, str(self.table), 0, parts[0].validated_at).to_json_dict()
        ids = [each.receipt.validation_id for each in self.published]
        whole["meta"] |= {"snapshot_id": self.snapshot_id, "validation_ids": ids, "problems": list(self.problems)}
        return whole | {"success": whole["success"] and self.passed}


def validate_table(
    project: Project,
    connection: Connection,
    table: TableName,
    suites: Sequence[Suite],
    *,
    engine: str = "sql",
    progress: Progress | None = None,
) -> Verification:
    """Runs each suite on the whole table. It reuses what it can of the metrics from the last time."""
    require_loaded_seed(project, table)

    def attempt() -> Verification:
        cache, published = MetricCache.read(project, table), []
        snapshot = connection.call(TakeSnapshot(table=table, since=[cache.snapshot_id] if cache.snapshot_id else []))
        with open_snapshot(project, connection, snapshot) as opened:
            metrics = cache.measurer(opened.dataset.source, snapshot, progress)
            for suite in suites:
                with lineage_run(lambda: name_of_table(project, snapshot.table), suite.name) as lineage:
                    validation = opened.run(suite, COUNTS_ONLY, engine=engine, measure=metrics.measure)
                    published.append(Published(validation, _publish(connection, snapshot, validation)))
                    lineage.finish(validation, published[-1].receipt.results)
            opened.surroundings.send_figures()
        # Only now is it certain that the table did not change while it was measured.
        if (renewed := MetricCache.of(snapshot, metrics.kept)) != cache:
            renewed.write(project, table)
        return Verification(snapshot.table, snapshot.snapshot_id, tuple(published))

    return _retry_if_changed(attempt)


def try_table(
    project: Project,
    connection: Connection,
    table: TableName,
    suites: Sequence[Suite],
    *,
    engine: str = "sql",
    progress: Progress | None = None,
) -> Verification:
    """Runs each suite on the whole table, as a dry run: it publishes nothing, and neither uses nor keeps metrics."""

    def attempt() -> Verification:
        snapshot = connection.call(TakeSnapshot(table=table))
        with open_snapshot(project, connection, snapshot) as opened:
            metrics = MetricCache().measurer(opened.dataset.source, snapshot, progress)
            tried = tuple(opened.run(suite, COUNTS_ONLY, engine=engine, measure=metrics.measure) for suite in suites)
        return Verification(snapshot.table, snapshot.snapshot_id, (), unpublished=tried)

    return _retry_if_changed(attempt)


def validate_slices(
    project: Project, connection: Connection, table: TableName, suites: Sequence[Suite], slices: Sequence[Slice]
) -> list[tuple[Slice, Published]]:
    """Runs each suite on each slice, all on one snapshot."""
    partition = project.declared.config_of(table).partition
    by_time = any(isinstance(one, Period) for one in slices)

    def attempt() -> list[tuple[Slice, Published]]:
        snapshot = connection.call(TakeSnapshot(table=table))
        for one in slices:
            require_unmasked(one, partition, snapshot.masks)
        timeline = partition.timeline(snapshot.columns, project.settings.timezone) if partition and by_time else None
        # All is measured before anything is published, so a write in between leaves nothing half done.
        with open_snapshot(project, connection, snapshot) as opened:
            # Suites that see the same columns share their metrics.
            sliced = {suite.ignored: Slices(opened.dataset_for(suite), slices, timeline) for suite in suites}
            measured = [sliced[suite.ignored].run(suite, opened.masked_rules(suite)) for suite in suites]
        published: list[tuple[Slice, Published]] = []
        for suite, validations in zip(suites, measured, strict=True):
            receipts = _publish_slices(connection, snapshot, suite, slices, validations)
            published += zip(slices, map(Published, validations, receipts), strict=True)
        return published

    with ExitStack() as started:
        dataset = partial(name_of_table, project, table)
        runs = [started.enter_context(lineage_run(dataset, suite.name)) for suite in suites for _ in slices]
        published = _retry_if_changed(attempt)
        for lineage, (one, each) in zip(runs, published, strict=True):
            lineage.finish(each.validation, batch=one.label)
    return published


def _retry_if_changed(attempt: Callable[[], Result]) -> Result:
    """Starts again, a few times, if a table changed during the attempt. No other error is tried again."""
    for _ in range(_ATTEMPTS):
        try:
            return attempt()
        except Refused as refusal:
            if refusal.code is not Code.SNAPSHOT_CHANGED:
                raise
            last = refusal
    raise Refused(last.status, f"{last.reason} (tried {_ATTEMPTS} times)", last.code)


def _publish(connection: Connection, snapshot: RunnerSnapshot, validation: Validation) -> Receipt:
    request = Publish(
        table=snapshot.table,
        snapshot_id=snapshot.snapshot_id,
        reads=snapshot.reads,
        rows=validation.rows,
        result=PublishedResult.model_validate(validation.to_json_dict()),
        code={rule.type: rule.code for rule in validation.suite.rules if rule.code},
    )
    return connection.call(request)


def _publish_slices(
    connection: Connection,
    snapshot: RunnerSnapshot,
    suite: Suite,
    slices: Sequence[Slice],
    validations: Sequence[Validation],
) -> Iterator[Receipt]:
    results = [
        SliceResult(batch=one.label, results=list(map(_as_gx_result, validation.results)))
        for one, validation in zip(slices, validations, strict=True)
    ]
    at_once = max(_RESULTS_PER_CALL // len(suite.rules), 1)
    for start in range(0, len(results), at_once):
        request = PublishSlices(
            table=snapshot.table,
            snapshot_id=snapshot.snapshot_id,
            reads=snapshot.reads,
            suite_name=suite.name,
            expectations=[jsonable(rule.config) for rule in suite.rules],
            slices=results[start : start + at_once],
        )
        yield from connection.call(request).slices


def _as_gx_result(result: RuleResult) -> dict[str, Any]:
    """One rule's result in GX's form, without the rule itself."""
    if result.error:
        return {"success": False, "exception_info": {"raised_exception": True, "code": result.error.code.value}}
    return {"success": result.success, "result": jsonable(result.result)}
