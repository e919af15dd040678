"""A rule's result as it may be stored and shown. An allowlist: `sanitize` builds all of it, from no client's text."""

import hmac
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

from pydantic import Field

from karhutla_dq.names import fold
from karhutla_dq.protocol.actions import Reply
from karhutla_dq.rules.failure import ErrorCode
from karhutla_dq.rules.results import RuleResult, jsonable, summarize
from karhutla_dq.rules.rule import Rule, Severity

_OF_HISTORY = ("history_count", "history_needed", "failed_periods", "later_periods")
_COUNTS = ("element_count", "unexpected_count", "missing_count", "group_count", *_OF_HISTORY)
_PERCENTS = ("unexpected_percent", "unexpected_percent_total", "unexpected_percent_nonmissing", "missing_percent")

_OBSERVED = ("observed_value", "expected_min", "expected_max")
_DBT_COUNTS = {"dbt_test": "dbt counts {} failure{}.", "dbt_model": "It differs from what its SQL gives in {} row{}."}

OBSERVED_IN_JSON = rf'(, )?"({"|".join(_OBSERVED)})": [^,}}]+'
"""Deleting this from stored JSON does what `without_observed` does. The keys come last, and quotes are escaped."""


class RuleLabel(NamedTuple):
    name: str
    type: str
    column: str | None


UNKNOWN_RULE = RuleLabel("unknown", "unknown", None)


class SanitizedResult(Reply):
    name: str
    type: str
    column: str | None
    severity: Severity
    success: bool
    error: ErrorCode | None
    tag: str | None = Field(default=None, exclude_if=lambda tag: tag is None)
    """With the error `masked_column`: the tags that the verifier would have to unmask."""
    result: dict[str, Any]
    """Those of GX's counts and percentages that are numbers, and `observed_value` where that may be shown.

    For a quarantine's rate, `amount` is the column whose share that is. For a reconciliation, `breaks_id` is the same
    number whenever the same groups break by the same amounts.
    """

    @staticmethod
    def of(found: RuleResult, *, keep_observed: bool = False) -> "SanitizedResult":
        """For a result that no warehouse has seen. Only one that reads no tagged column may keep its observed value."""
        rule, error = found.rule, found.error.code if found.error else None
        result = jsonable(found.result)
        label, columns = label_of(rule), [result.get("amount")]
        return sanitize(
            label, rule.severity, found.success, error, result, keep_observed=keep_observed, columns=columns
        )

    @property
    def blocks(self) -> bool:
        """True if it is a critical rule that failed."""
        return self.severity == "critical" and not self.success

    @property
    def unjudged(self) -> bool:
        """True for a control that has too little history. It blocks nothing, so it must be pointed out."""
        return "history_needed" in self.result

    @property
    def summary(self) -> str:
        """One sentence, such as "3 of 100 rows (3%) fail."."""
        if self.type == "unexpected_rows_expectation" and (rows := self.result.get("observed_value")):
            return f"Its query finds {rows:,} unexpected row{'s' * (rows != 1)}."
        share = self.result.get("unexpected_percent")
        if self.type == "quarantine_rate" and share is not None and "amount" not in self.result:
            return f"{share:.6g}% of the rows are in quarantine."
        if self.type in _DBT_COUNTS and (count := self.result.get("observed_value")) is not None:
            return _DBT_COUNTS[self.type].format(f"{count:,}", "s" * (count != 1))
        return summarize(self.success, self.result, self.error)

    def with_breaks_id(self, result: Mapping[str, Any], key: bytes) -> Self:
        """Adds a keyed hash of the runner's digest of the breaks, from which their values could be guessed."""
        digest = hmac.digest(key, ascii(result.get("breaks_digest")).encode(), "sha256")
        return self.model_copy(update={"result": {"breaks_id": int.from_bytes(digest[:6])} | self.result})

    def without_observed(self) -> Self:
        """For a reader who may not read all that it came from: a minimum or a maximum is still a row's value."""
        return self.model_copy(update={"result": {k: v for k, v in self.result.items() if k not in _OBSERVED}})


def sanitize(
    label: RuleLabel,
    severity: Severity,
    success: bool,
    error: ErrorCode | None,
    result: Mapping[str, Any],
    *,
    masked_tags: Collection[str] = (),
    keep_observed: bool = False,
    columns: Collection[str] = (),
) -> SanitizedResult:
    """`masked_tags` are from the classification, and `columns` are the table's. Only `result` is the client's."""
    amount = result.get("amount")
    named = (
        {"amount": amount} if label.type == "quarantine_rate" and isinstance(amount, str) and amount in columns else {}
    )
    return SanitizedResult(
        name=label.name,
        type=label.type,
        column=label.column,
        severity=severity,
        success=success and error is None,
        error=error,
        tag=", ".join(sorted(masked_tags)) or None,
        result=named | _numbers(result, keep_observed=keep_observed),
    )


def label_of(reviewed: Rule) -> RuleLabel:
    """For a rule from one of the project's own files."""
    return RuleLabel(reviewed.name, reviewed.type, reviewed.column)


def label_of_unreviewed(published: Rule, columns: Mapping[str, str]) -> RuleLabel:
    """For a rule that only a client vouches for: our own name for its type, and those of the table's columns it names.

    `columns` maps folded names to the table's spelling.
    """
    named = [columns[key] for key in map(fold, published.named_columns) if key in columns]
    return RuleLabel("_".join([*named, published.type]), published.type, columns.get(fold(published.column or "")))


def is_number(value: Any) -> bool:
    return (type(value) is int and abs(value) < 2**128) or (type(value) is float and math.isfinite(value))


def _numbers(result: Mapping[str, Any], *, keep_observed: bool) -> dict[str, Any]:
    kept = {key: result[key] for key in _COUNTS if is_number(result.get(key)) and result[key] >= 0}
    kept |= {key: result[key] for key in _PERCENTS if is_number(result.get(key)) and 0 <= result[key] <= 100}
    observed = result.get("observed_value")
    if keep_observed and (type(observed) is bool or is_number(observed)):
        kept["observed_value"] = observed
        kept |= {key: result[key] for key in _OBSERVED[1:] if is_number(result.get(key))}
    return kept
