"""What the ledger keeps of one rule's result. An allowlist: `entry` builds all of it, and no text is the client's."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from karhutla_dq.names import fold
from karhutla_dq.rules.failure import ErrorCode
from karhutla_dq.rules.rule import Rule, Severity

_COUNTS = ("element_count", "unexpected_count", "missing_count")
_PERCENTS = ("unexpected_percent", "unexpected_percent_total", "unexpected_percent_nonmissing", "missing_percent")


def entry(
    words: Mapping[str, Any],
    severity: Severity,
    success: bool,
    error: ErrorCode | None,
    result: Mapping[str, Any],
    *,
    masked_tags: Collection[str] = (),
    reads_no_tag: bool = False,
) -> dict[str, Any]:
    """`words` are from `label`, and `masked_tags` from the classification. Only `result` is as the client sent it."""
    return {
        **words,
        "severity": severity,
        "success": success and error is None,
        "error": error and error.value,
        **({"tag": ", ".join(sorted(masked_tags))} if masked_tags else {}),
        "result": numbers(result, keep_observed=reads_no_tag),
    }


def label(reviewed: Rule | None, published: Rule | None, columns: Mapping[str, str]) -> dict[str, Any]:
    """The words that stand for a rule: the suite file's, or else our own type names and the table's own columns.

    `published` is None if it is no rule that we know. `columns` maps folded names to the table's spelling.
    """
    if reviewed is not None:
        return {"name": reviewed.name, "type": reviewed.type, "column": reviewed.column}
    if published is None:
        return {"name": "unknown", "type": "unknown", "column": None}
    named = [columns[key] for key in map(fold, published.named_columns) if key in columns]
    column = columns.get(fold(published.column or ""))
    return {"name": "_".join([*named, published.type]), "type": published.type, "column": column}


def numbers(result: Mapping[str, Any], *, keep_observed: bool) -> dict[str, Any]:
    kept = {key: result[key] for key in _COUNTS if is_number(result.get(key)) and result[key] >= 0}
    kept |= {key: result[key] for key in _PERCENTS if is_number(result.get(key)) and 0 <= result[key] <= 100}
    observed = result.get("observed_value")
    if keep_observed and (type(observed) is bool or is_number(observed)):
        kept["observed_value"] = observed
    return kept


def is_number(value: Any) -> bool:
    return (type(value) is int and abs(value) < 2**128) or (type(value) is float and math.isfinite(value))


def without_observed(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For a reader who may not read all that they came from: a minimum or a maximum is still a row's value."""
    return [each | {"result": numbers(each["result"], keep_observed=False)} for each in results]


OBSERVED_IN_JSON = r'(, )?"observed_value": [^,}]+'
"""Deleting it from the JSON text does the same. The key comes last, and a quote in a rule's name is escaped."""
