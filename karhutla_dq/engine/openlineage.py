"""Tells an OpenLineage collector, where one is configured, of each validation: verdicts and counts, and no row's value.

It lies here, below the client, so that every way of validating passes through it.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from karhutla_dq.names import TableName, is_url, split_name
from karhutla_dq.rules.results import Validation

if TYPE_CHECKING:
    from karhutla_dq.project.project import Project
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


@dataclass(frozen=True)
class Destination:
    """What a scheduler adds to the client's own configuration."""

    enabled: bool = True
    config: Mapping[str, Any] | None = None
    namespace: str | None = None
    job: str = "validate"


_destination: ContextVar[Destination | None] = ContextVar("destination", default=None)


@contextmanager
def sending_to(destination: Destination) -> Iterator[None]:
    token = _destination.set(destination)
    try:
        yield
    finally:
        _destination.reset(token)


def emit_local(validation: Validation, data: Any, table: str | None) -> None:
    """For a file, a frame or a URL. Nothing says which of its columns are sensitive, so no observed value is sent."""
    if not (destination := _wanted()):
        return
    if is_url(data):
        from karhutla_dq.project.sources import Url

        url = Url.parse(data)
        host, _, database = url.place.partition("/")
        namespace = f"{url.backend.name if url.backend.schemes else url.scheme.partition('+')[0]}://{host}"
        name = ".".join(filter(None, [database, *(split_name(table) if table else ())]))
    elif isinstance(data, str | os.PathLike):
        namespace, name = "file", str(Path(data).expanduser().absolute()) + (f"/{table}" if table else "")
    else:
        namespace, name = "memory", table or validation.target
    _send(destination, namespace, name, validation, (), None)


def emit_published(
    project: "Project", validation: Validation, results: "Sequence[SanitizedResult]", table: TableName
) -> None:
    """`results` are from the warehouse, which decides each verdict and which observed values may be shown."""
    if destination := _wanted():
        _send(destination, _namespace(project), str(table), validation, results, None)


def emit_slice(project: "Project", validation: Validation, batch: str, table: TableName) -> None:
    if destination := _wanted():
        _send(destination, _namespace(project), str(table), validation, (), batch)


def _namespace(project: "Project") -> str:
    return f"karhutla://{project.settings.tenant or project.root.name}"


def _wanted() -> Destination | None:
    """Where to send events, or None. It does not import OpenLineage, which takes longer than a small validation."""
    destination = _destination.get() or Destination()
    off = not destination.enabled or os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true"
    if off or time.monotonic() < _paused_until:
        return None
    by_variable = any(name.startswith(_VARIABLES) and os.environ[name] for name in os.environ)
    by_file = any(os.path.isfile(os.path.expanduser(file)) for file in _FILES)  # noqa: PTH111, PTH113 (neither raises)
    return destination if destination.config or by_variable or by_file else None


def _send(
    destination: Destination,
    namespace: str,
    name: str,
    validation: Validation,
    results: "Sequence[SanitizedResult]",
    batch: str | None,
) -> None:
    global _paused_until
    outcome: list[str | None] = []

    def deliver(event: Any) -> None:
        try:
            client = OpenLineageClient(config=dict(destination.config or {}))
            client.emit(event)
            client.close()
            outcome.append(None)
        except Exception as error:  # Its message may hold the collector's URL, and a key in it.
            outcome.append(type(error).__name__)

    try:
        from openlineage.client import OpenLineageClient

        event = _event(destination, namespace, name, validation, _facets(validation, results, batch))
    except ImportError:
        outcome.append("the client is not installed: pip install 'karhutla-dq[openlineage]'")
    else:
        # The client's own retries can take a minute.
        sender = threading.Thread(target=deliver, args=[event], daemon=True)
        sender.start()
        sender.join(WAIT_SECONDS)
    if trouble := outcome[0] if outcome else f"no answer in {WAIT_SECONDS:g} s":
        _paused_until = time.monotonic() + PAUSE_SECONDS
        log.warning("OpenLineage was not told of %s (%s). Nothing is sent for %g s.", name, trouble, PAUSE_SECONDS)


def _event(destination: Destination, namespace: str, name: str, validation: Validation, facets: dict[str, Any]) -> Any:
    from openlineage.client.event_v2 import InputDataset, Job, Run, RunEvent, RunState
    from openlineage.client.uuid import generate_new_uuid

    jobs = destination.namespace or os.environ.get("OPENLINEAGE_NAMESPACE") or "karhutla-dq"
    passed = all(each.success or each.severity == "warn" for each in facets["dataQualityAssertions"].assertions)
    return RunEvent(
        eventType=RunState.COMPLETE if passed else RunState.FAIL,
        eventTime=validation.validated_at.isoformat(),
        run=Run(str(generate_new_uuid())),
        job=Job(jobs, f"{destination.job}.{name}.{validation.suite.name}"),
        inputs=[InputDataset(namespace, name, inputFacets=facets)],
        producer=_PRODUCER,
    )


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
