"""Tells an OpenLineage collector, where one is configured, of each validation: verdicts and counts, and no row's value.

It lies here, below the client, so that every way of validating passes through it.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from karhutla_dq.engine.lineage_names import DatasetName
from karhutla_dq.errors import Code, KarhutlaError
from karhutla_dq.rules.results import Validation

if TYPE_CHECKING:
    from karhutla_dq.protocol.results import SanitizedResult

log = logging.getLogger("karhutla_dq.openlineage")

WAIT_SECONDS = 5.0
PAUSE_SECONDS = 60.0
"""After a failure nothing is sent for this long, so that a run of many tables waits only once."""

_PRODUCER = "urn:karhutla-dq"
_VARIABLES = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")
_FILES = ("openlineage.yml", "~/.openlineage/openlineage.yml")
_OBSERVED = {
    "expect_column_min_to_be_between": "min",
    "expect_column_max_to_be_between": "max",
    "expect_column_sum_to_be_between": "sum",
    "expect_column_unique_value_count_to_be_between": "distinctCount",
}

_paused_until = 0.0


class SchedulerRun(NamedTuple):
    namespace: str
    job: str
    run_id: str


@dataclass(frozen=True)
class Destination:
    """What a scheduler adds to the client's own configuration."""

    enabled: bool = True
    config: Mapping[str, Any] | None = None
    namespace: str | None = None
    job: str = "validate"
    parent: SchedulerRun | None = None
    """The task's run."""
    root: SchedulerRun | None = None
    """The run of the whole DAG."""


_destination: ContextVar[Destination | None] = ContextVar("destination", default=None)


@contextmanager
def sending_to(destination: Destination) -> Iterator[None]:
    token = _destination.set(destination)
    try:
        yield
    finally:
        _destination.reset(token)


class LineageRun:
    """One suite's validation of one dataset or slice. With no destination, it sends nothing."""

    def __init__(self, destination: Destination | None, dataset: DatasetName, suite: str) -> None:
        self._destination, self._dataset, self._suite = destination, dataset, suite
        self._id: str | None = None
        self._ended = False

    def start(self) -> None:
        self._send("START")

    def finish(
        self, validation: Validation, results: "Sequence[SanitizedResult]" = (), batch: str | None = None
    ) -> None:
        """`results` are from the warehouse, which decides each verdict and which observed values may be shown.

        Without them nothing says which columns are sensitive, so no observed value is sent.
        """
        if self._destination:
            facets = _facets(validation, results, batch)
            passed = all(each.success or each.severity == "warn" for each in facets["dataQualityAssertions"].assertions)
            self.end("COMPLETE" if passed else "FAIL", facets)

    def end(self, state: str, facets: dict[str, Any] | None = None) -> None:
        if not self._ended:
            self._ended = True
            self._send(state, facets)

    def _send(self, state: str, facets: dict[str, Any] | None = None) -> None:
        if not (destination := self._destination):
            return
        from openlineage.client.event_v2 import InputDataset, Job, Run, RunEvent, RunState
        from openlineage.client.uuid import generate_new_uuid

        self._id = self._id or str(generate_new_uuid())
        jobs = destination.namespace or os.environ.get("OPENLINEAGE_NAMESPACE") or "karhutla-dq"
        event = RunEvent(
            eventType=RunState[state],
            eventTime=datetime.now(UTC).isoformat(),
            run=Run(self._id, _parent_facet(destination)),
            job=Job(jobs, f"{destination.job}.{self._dataset.name}.{self._suite}"),
            inputs=[InputDataset(*self._dataset, inputFacets=facets or {})],
            producer=_PRODUCER,
        )
        _deliver(destination, event, self._dataset.name)


@contextmanager
def lineage_run(dataset: Callable[[], DatasetName], suite: str) -> Iterator[LineageRun]:
    """Sends START. If the block raises before the run's `finish`, sends FAIL, or ABORT if it was interrupted."""
    destination = _wanted()
    if destination and not find_spec("openlineage"):
        destination = None
        _pause("a validation", "the client is not installed: pip install 'karhutla-dq[openlineage]'")
    run = LineageRun(destination, dataset() if destination else DatasetName("", ""), suite)
    run.start()
    try:
        yield run
    except Exception as error:
        is_retried = isinstance(error, KarhutlaError) and error.code is Code.SNAPSHOT_CHANGED
        run.end("ABORT" if is_retried else "FAIL")
        raise
    finally:
        run.end("ABORT")


def _wanted() -> Destination | None:
    """Where to send events, or None. It does not import OpenLineage, which takes longer than a small validation."""
    destination = _destination.get() or Destination()
    off = not destination.enabled or os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true"
    if off or time.monotonic() < _paused_until:
        return None
    by_variable = any(name.startswith(_VARIABLES) and os.environ[name] for name in os.environ)
    by_file = any(os.path.isfile(os.path.expanduser(file)) for file in _FILES)  # noqa: PTH111, PTH113 (neither raises)
    return destination if destination.config or by_variable or by_file else None


def _deliver(destination: Destination, event: Any, name: str) -> None:
    from openlineage.client import OpenLineageClient

    if time.monotonic() < _paused_until:
        return
    outcome: list[str | None] = []

    def deliver() -> None:
        try:
            client = OpenLineageClient(config=dict(destination.config or {}))
            client.emit(event)
            client.close()
            outcome.append(None)
        except Exception as error:  # Its message may hold the collector's URL, and a key in it.
            outcome.append(type(error).__name__)

    # The client's own retries can take a minute.
    sender = threading.Thread(target=deliver, daemon=True)
    sender.start()
    sender.join(WAIT_SECONDS)
    if trouble := outcome[0] if outcome else f"no answer in {WAIT_SECONDS:g} s":
        _pause(name, trouble)


def _pause(name: str, trouble: str) -> None:
    global _paused_until
    _paused_until = time.monotonic() + PAUSE_SECONDS
    log.warning("OpenLineage was not told of %s (%s). Nothing is sent for %g s.", name, trouble, PAUSE_SECONDS)


def _parent_facet(destination: Destination) -> dict[str, Any]:
    from openlineage.client.generated import parent_run as facet

    if not (parent := destination.parent):
        return {}
    root = destination.root or parent
    top = facet.Root(facet.RootRun(root.run_id), facet.RootJob(root.namespace, root.job))
    job = facet.Job(parent.namespace, parent.job)
    return {"parent": facet.ParentRunFacet(facet.Run(parent.run_id), job, top, producer=_PRODUCER)}


def _facets(validation: Validation, results: "Sequence[SanitizedResult]", batch: str | None) -> dict[str, Any]:
    from openlineage.client.generated import base_subset_dataset as subset
    from openlineage.client.generated import data_quality_assertions_dataset as quality
    from openlineage.client.generated import data_quality_metrics_input_dataset as metrics

    assertions, columns = [], dict[str, dict[str, Any]]()
    for found, sanitized in zip_longest(validation.results, results):
        # With no result from the warehouse, the runner's own verdict stands, and no observed value is sent.
        rule, judged = found.rule, sanitized or found
        success = judged.success
        assertions.append(
            quality.Assertion(
                rule.type,
                success,
                rule.column,
                severity="error" if (sanitized or rule).severity == "critical" else "warn",
                name=rule.name,
                status="pass" if success else "error" if judged.error else "fail",
            )
        )
        # Under a condition, a rule's numbers are not the column's.
        if rule.column and not judged.error and not rule.config["kwargs"].get("row_condition"):
            nulls = "unexpected_count" if rule.type == "expect_column_values_to_not_be_null" else "missing_count"
            measured = {"nullCount": judged.result.get(nulls)}
            if sanitized and rule.type in _OBSERVED:
                measured[_OBSERVED[rule.type]] = sanitized.result.get("observed_value")
            if known := {key: value for key, value in measured.items() if type(value) in (int, float)}:
                columns.setdefault(rule.column, {}).update(known)
    by_column = {column: metrics.ColumnMetrics(**numbers) for column, numbers in columns.items()}
    facets = {
        "dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet(assertions, producer=_PRODUCER),
        "dataQualityMetrics": metrics.DataQualityMetricsInputDatasetFacet(
            by_column, rowCount=validation.rows, producer=_PRODUCER
        ),
    }
    if batch:
        condition = subset.PartitionSubsetCondition([subset.Partition({"batch": batch}, batch)])
        facets["subset"] = subset.InputSubsetInputDatasetFacet(condition, producer=_PRODUCER)
    return facets
