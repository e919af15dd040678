"""How far a column's distribution is from an expected one."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

from pydantic import Field, model_validator

from karhutla_dq.rules.check import Bound, ColumnCheck, Judgement, Member, Number, Share
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Count, Query, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.rules.types.distinct import value_counts
from karhutla_dq.rules.types.statistics import count_present
from karhutla_dq.sql.nodes import Sql, all_of, untrue
from karhutla_dq.strict import Strict

Terms = Sequence[tuple[int, float, int]]
"""Rows observed in a class, its expected weight, and how many classes are alike in both."""


class Partition(Strict):
    weights: tuple[Share, ...]
    values: tuple[Member, ...] | None = None
    bins: tuple[Number, ...] | None = None
    tail_weights: tuple[Share, Share] | None = None

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        classes = len(self.values) if self.values is not None else len(self.bins or ()) - 1
        if (self.values is None) == (self.bins is None) or classes != len(self.weights):
            raise ValueError("needs either values, one for each weight, or bins, one more than the weights")
        if any(low >= high for low, high in pairwise(self.bins or ())):
            raise ValueError("bins must increase")
        if not math.isclose(sum(self.weights) + sum(self.tail_weights or ()), 1, abs_tol=1e-5):
            raise ValueError("the weights must add up to 1")
        return self


class ExpectColumnKlDivergenceToBeLessThan(ColumnCheck):
    """In nats. An infinite divergence is reported as null. With no partition, the column is compared with itself."""

    says = "the distribution of {column} diverges from the expected one by at most {threshold}"
    partition_object: Partition | None = None
    threshold: float | None = Field(default=None, ge=0)
    internal_weight_holdout: Share = 0
    tail_weight_holdout: Share = 0
    bucketize_data: bool = True
    min_value: Bound | None = None
    max_value: Bound | None = None

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column, partition = table.column(self.column), self.partition_object
        terms: Terms
        if partition is None:
            (count,) = yield (count_present(table, column),)
            terms = [(count, 1, 1)]
        elif partition.tail_weights and self.tail_weight_holdout:
            raise RuleError(ErrorCode.BAD_ARGUMENT, "tail_weight_holdout must be 0 when the partition has tail_weights")
        elif partition.bins:
            terms = yield from self._binned(table, column.as_numbers(), partition, partition.bins)
        else:
            terms = yield from self._categorical(table, column, partition)
        divergence = _divergence(terms)
        success = self.threshold is None or divergence <= self.threshold
        return Judgement(success, {"observed_value": divergence if math.isfinite(divergence) else None})

    def _categorical(self, table: Table, column: Column, partition: Partition) -> Steps[Terms]:
        if self.internal_weight_holdout:
            raise RuleError(ErrorCode.BAD_ARGUMENT, "internal_weight_holdout applies to bins, not to values")
        values = partition.values or ()
        others = value_counts(table, column, untrue(column.is_in(values)))
        *counts, unlisted = yield (
            *(Count(all_of(table.selected, column.is_in([value]))) for value in values),
            Query(Sql("SELECT n, count(*) FROM {} GROUP BY n", others)),
        )
        classes = sum(alike for _, alike in unlisted)
        holdout = self.tail_weight_holdout if classes else 0
        listed = [(count, weight * (1 - holdout), 1) for count, weight in zip(counts, partition.weights, strict=True)]
        return [*listed, *((count, holdout / classes, alike) for count, alike in unlisted)]

    def _binned(self, table: Table, column: Column, partition: Partition, bins: Sequence[Any]) -> Steps[Terms]:
        tails = [column.compared(sign, edge) for sign, edge in (("<", bins[0]), (">", bins[-1])) if math.isfinite(edge)]
        if not self.bucketize_data:
            raise RuleError(ErrorCode.BAD_ARGUMENT, "a partition with bins needs bucketize_data")
        if (partition.tail_weights and len(tails) < 2) or (self.tail_weight_holdout and not tails):
            raise RuleError(ErrorCode.BAD_ARGUMENT, "bins that reach infinity leave no tail to weigh")
        inside = [
            all_of(column.compared(">=", low), column.compared("<=" if high == bins[-1] else "<", high))
            for low, high in pairwise(bins)
        ]
        counts = yield [Count(all_of(table.selected, where)) for where in (*inside, *tails)]
        kept, empty = 1 - self.tail_weight_holdout - self.internal_weight_holdout, partition.weights.count(0)
        weights = [weight * kept if weight else self.internal_weight_holdout / empty for weight in partition.weights]
        weights += partition.tail_weights or [self.tail_weight_holdout / len(tails) for _ in tails]
        return [(count, weight, 1) for count, weight in zip(counts, weights, strict=True)]


def _divergence(terms: Terms) -> float:
    rows = sum(count * alike for count, _, alike in terms)
    weight = sum(expected * alike for _, expected, alike in terms)
    if not rows or any(count and expected <= 0 for count, expected, _ in terms):
        return math.inf
    divergence: float = sum(
        alike * count / rows * math.log(count / rows / (expected / weight)) for count, expected, alike in terms if count
    )
    return max(divergence, 0.0)  # rounding can take it just below
