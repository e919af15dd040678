"""Runs a suite on many slices of a table. All their rules take their steps together, so a year costs a few scans."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.engine.grouping import SLICE, Answers, Grouping, over
from karhutla_dq.engine.plan import Planner
from karhutla_dq.engine.run import drive, result_of, run_suite, steps_of, table_of
from karhutla_dq.errors import DataError
from karhutla_dq.project.partitions import NamedBatch, Period, Slice, Timeline
from karhutla_dq.rules.custom import CustomCheck
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.metrics import Count, Metric, Query, Steps
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq.rules.results import RuleResult, Validation
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.rules.surroundings import Batch
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import CONDITION, Op, Sql


class Slices:
    """Some slices of a dataset. Suites that run on them share their metrics. `timeline` is needed for periods."""

    def __init__(self, dataset: Dataset, slices: Sequence[Slice], timeline: Timeline | None = None) -> None:
        self._dataset = dataset
        self._slices = slices
        self._timeline = timeline
        self._known: Answers = {}
        self._groupings: list[tuple[Grouping, list[int]]] = []
        for grain in ("day", "month"):
            periods = sorted((one, at) for at, one in enumerate(slices) if isinstance(one, Period) and one.by == grain)
            if timeline and len(periods) > 1 and dataset.source.is_duckdb:
                grouping = Grouping(dataset.source, Sql(dataset.relation), timeline, [one for one, _ in periods])
                self._groupings.append((grouping, [at for _, at in periods]))

    def run(self, suite: Suite, refused: Mapping[Rule, RuleError] | None = None) -> list[Validation]:
        """A validation of each slice, in their order, with counts and no examples."""
        started, refused = time.perf_counter(), refused or {}
        whole = table_of(self._dataset)
        table = Table(SLICE, whole.types, inferred=whole.inferred, loaded=whole.loaded, zones=whole.zones)
        tables = [table.within(whole.surroundings, _as_batch(one)) for one in self._slices]
        runnable = [rule for rule in suite.rules if rule not in refused]
        in_python = tuple(rule for rule in runnable if isinstance(rule.check, CustomCheck))
        places = range(len(self._slices))
        steps: dict[tuple[int, Rule | None], Steps[Any]] = {(at, None): _on_slice(at, _rows()) for at in places}
        for rule in runnable:
            if rule not in in_python:
                steps |= {(at, rule): _on_slice(at, steps_of(rule, tables[at], COUNTS_ONLY)) for at in places}
        ended = drive(steps, self._measure)  # type: ignore[arg-type]

        validations = []
        for at, one in enumerate(self._slices):
            label = f"{self._dataset.label} [{one.label}]"
            if isinstance(rows := ended[at, None], RuleError):
                raise DataError(f"{label} cannot be read: {rows.message}")
            results: dict[Rule, RuleResult] = {}
            if in_python:
                alone = replace(self._dataset, relation=self._relation(one).text, label=label, types=whole.types)
                custom = run_suite(alone, replace(suite, rules=in_python), result_format=COUNTS_ONLY)
                results = {result.rule: result for result in custom.results}
            ordered = tuple(
                results.get(rule) or result_of(rule, refused.get(rule) or ended[at, rule], COUNTS_ONLY)
                for rule in suite.rules
            )
            validations.append(Validation(suite, ordered, rows, label, time.perf_counter() - started))
        return validations

    def _relation(self, one: Slice) -> Sql:
        if isinstance(one, NamedBatch):
            # Parsed by itself first, so that it cannot close the brackets around it.
            self._dataset.source.admit(f"{CONDITION}{one.condition}\n")
            where = Sql(f"({one.condition}\n)")
        else:
            assert self._timeline
            where = self._timeline.within(one)
        return Op.SLICE(Sql(self._dataset.relation), where)

    def _measure(self, wanted: Iterable[tuple[int, Metric]]) -> Answers:
        missing: dict[int, list[Metric]] = defaultdict(list)
        for at, metric in dict.fromkeys(wanted):
            if (at, metric) not in self._known:
                missing[at].append(metric)
        for grouping, places in self._groupings:
            asked: dict[Metric, list[int]] = defaultdict(list)
            for index, at in enumerate(places):
                for metric in missing.get(at, ()):
                    asked[metric].append(index)
            self._known |= {
                (places[index], metric): value for (index, metric), value in grouping.measure(asked).items()
            }
        for at, metrics in missing.items():
            if left := [metric for metric in metrics if (at, metric) not in self._known]:
                self._measure_alone(at, left)
        return self._known

    def _measure_alone(self, at: int, metrics: Sequence[Metric]) -> None:
        one = self._slices[at]
        try:
            relation = self._relation(one)
            filled = {m: replace(m, select=over(m.select, relation)) if isinstance(m, Query) else m for m in metrics}
            rows = self._known.get((at, Count()))
            values = Planner(self._dataset.source, relation, rows=rows).measure(filled.values())
        except QueryError as error:
            raise DataError(f"The batch {one.label} of {self._dataset.label} cannot be read: {error.cause}") from None
        self._known |= {(at, metric): values[filled[metric]] for metric in metrics}


def _as_batch(one: Slice) -> Batch:
    return Batch(days=(one.first, one.next.first)) if isinstance(one, Period) else Batch(condition=one.condition)


def _rows() -> Steps[int]:
    (rows,) = yield (Count(),)
    return int(rows)


def _on_slice(at: int, steps: Steps[Any]) -> Any:
    """The same steps, each metric marked with its slice."""
    try:
        metrics = next(steps)
        while True:
            metrics = steps.send((yield [(at, metric) for metric in metrics]))
    except StopIteration as stop:
        return stop.value
