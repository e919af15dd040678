"""What the ledger keeps of one rule's result. An allowlist: no text comes from the client."""

import math
from collections.abc import Mapping
from typing import Any

from karhutla_dq.names import fold
from karhutla_dq.rules.rule import Rule

UNKNOWN_TYPE = "unknown"
_COUNTS = ("element_count", "unexpected_count", "missing_count")
_PERCENTS = ("unexpected_percent", "unexpected_percent_total", "unexpected_percent_nonmissing", "missing_percent")


def is_number(value: Any) -> bool:
    return (type(value) is int and abs(value) < 2**128) or (type(value) is float and math.isfinite(value))


def label(reviewed: Rule | None, published: Rule | None, columns: Mapping[str, str]) -> dict[str, Any]:
    """The words that stand for a rule: the suite file's, or else our own type names and the table's own columns.

    `published` is None if it is no rule that we know. `columns` maps folded names to the table's spelling.
    """
    if reviewed is not None:
        return {"name": reviewed.name, "type": reviewed.type, "column": reviewed.column}
    if published is None:
        return {"name": UNKNOWN_TYPE, "type": UNKNOWN_TYPE, "column": None}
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


def without_observed(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For a reader who may not read all that they came from: a minimum or a maximum is still a row's value."""
    return [entry | {"result": numbers(entry["result"], keep_observed=False)} for entry in results]


OBSERVED_IN_JSON = r'(, )?"observed_value": [^,}]+'
"""Deleting it from the JSON text does the same. The key comes last, and a quote in a rule's name is escaped."""
