"""What a validation found, in plain words and as GX's Validation Result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.rule import Rule

if TYPE_CHECKING:
    from karhutla_dq.rules.suite import Suite

_ERRORS: dict[str, str] = {
    ErrorCode.MISSING_COLUMN: "a column that it names does not exist",
    ErrorCode.WRONG_TYPE: "the column's type does not fit the rule",
    ErrorCode.BAD_ARGUMENT: "its arguments do not make sense",
    ErrorCode.QUERY_FAILED: "the database refused its query",
    ErrorCode.MASKED_COLUMN: "it reads a column that is masked for the verifier",
    ErrorCode.ENGINE_FAILED: "its code failed",
    ErrorCode.NO_DATA: "there is no data in the rows that it selects or compares with",
    ErrorCode.CONTRADICTORY: "the published result contradicts itself",
    ErrorCode.MEMORY_CAP: "it ran out of memory (KARHUTLA_MEMORY_LIMIT, or on GX DQ_EXECUTOR_MEMORY_MB)",
    ErrorCode.OPEN_FILES_CAP: "its code reached the cap DQ_EXECUTOR_MAX_OPEN_FILES",
    ErrorCode.FILE_SIZE_CAP: "its code reached the cap DQ_EXECUTOR_MAX_FILE_SIZE_MB",
    ErrorCode.TIMED_OUT: "it ran out of time (KARHUTLA_RULE_TIMEOUT, or on GX DQ_EXECUTOR_TIMEOUT_SECONDS)",
}


@dataclass(frozen=True)
class RuleResult:
    rule: Rule
    success: bool
    result: dict[str, Any] = field(default_factory=dict)
    """GX's `result`. It can hold row values."""
    error: RuleError | None = None

    @property
    def summary(self) -> str:
        if self.error:
            return f"Could not be evaluated: {self.error.message}"
        return summarize(self.success, self.result, None)

    def to_json_dict(self) -> dict[str, Any]:
        raised: dict[str, Any] = {"raised_exception": self.error is not None, "exception_traceback": None}
        raised |= {"exception_message": self.error.message, "code": self.error.code.value} if self.error else {}
        return {
            "success": self.success,
            "expectation_config": jsonable(self.rule.config),
            "result": jsonable(self.result),
            "meta": {"name": self.rule.name},
            "exception_info": {"exception_message": None} | raised,
        }


@dataclass(frozen=True)
class Validation:
    suite: "Suite"
    results: tuple[RuleResult, ...]
    """One for each rule, in the suite's order."""
    rows: int
    target: str
    seconds: float
    validated_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def failed_critical(self) -> int:
        return sum(not result.success and result.rule.critical for result in self.results)

    @property
    def failed_warning(self) -> int:
        return sum(not result.success and not result.rule.critical for result in self.results)

    @property
    def passed(self) -> bool:
        """No critical rule failed."""
        return not self.failed_critical

    @property
    def success(self) -> bool:
        """As in GX: no rule failed, not even a warning."""
        return all(result.success for result in self.results)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        failures = f"{self.failed_critical} critical and {self.failed_warning} warning failures"
        verdict = "passed" if self.passed else "FAILED"
        return f"<Validation of {self.target}: {verdict}, {failures} in {len(self.results)} rules>"

    def to_json_dict(self) -> dict[str, Any]:
        successful = sum(result.success for result in self.results)
        return {
            "success": self.success,
            "results": [result.to_json_dict() for result in self.results],
            "suite_name": self.suite.name,
            "suite_parameters": jsonable(self.suite.parameters),
            "statistics": {
                "evaluated_expectations": len(self.results),
                "successful_expectations": successful,
                "unsuccessful_expectations": len(self.results) - successful,
                "success_percent": successful / len(self.results) * 100,
            },
            "meta": {"target": self.target, "rows": self.rows, "validation_time": self.validated_at.isoformat()},
            "id": None,
        }


def summarize(success: bool, result: Mapping[str, Any], error: str | None) -> str:
    """Describes a result in one sentence, which holds no row value if the result was sanitized."""
    if error:
        return f"Could not be evaluated: {_ERRORS.get(error, error)}."
    if periods := result.get("failed_periods"):
        last = summarize(success, {key: result[key] for key in result.keys() - {"failed_periods"}}, None)
        which = f"{later:,} before the newest" if (later := result.get("later_periods")) else "the newest"
        several = f"{periods:,} days or months fail, and the last" if periods > 1 else "The day or month that fails"
        return f"{several} is {which}. {last}"
    if "amount" in result and (percent := result.get("unexpected_percent")) is not None:
        return f"{percent:.6g}% of the amount {result['amount']} is in quarantine."
    if of_control := _summarize_control(result):
        return of_control
    unexpected, rows = result.get("unexpected_count"), result.get("element_count")
    if unexpected is not None and rows is not None:
        examined = rows - (result.get("missing_count") or 0)
        if not unexpected:
            return {0: "No row to check.", 1: "The one row passes."}.get(examined, f"All {examined:,} rows pass.")
        share = f"{unexpected / max(examined, 1) * 100:.2f}".rstrip("0").rstrip(".")
        share = "under 0.01" if share == "0" else "over 99.99" if share == "100" and unexpected < examined else share
        verb = "fails" if unexpected == 1 else "fail"
        return f"{unexpected:,} of {examined:,} rows ({share}%) {verb}{', which the rule allows' if success else ''}."
    counts = [f"{count:,} {kind}" for kind in ("unexpected", "missing") if (count := result.get(f"{kind}_count"))]
    if counts:
        return f"Found {' and '.join(counts)}."
    if (observed := result.get("observed_value")) is not None:
        return f"Observed {_in_words(observed)}."
    return "Passed." if success else "Failed."


def _summarize_control(result: Mapping[str, Any]) -> str | None:
    if needed := result.get("history_needed"):
        found = result.get("history_count", 0)
        return f"Not judged: too little history. It has {found:,} of the {needed:,} comparable figures that it needs."
    if groups := result.get("group_count"):
        breaks = result.get("unexpected_count", 0)
        return f"{breaks:,} of {groups:,} group{'s' * (groups != 1)} break{'s' * (breaks == 1)}."
    numbers = [result.get(key, math.nan) for key in ("observed_value", "expected_min", "expected_max")]
    if "expected_max" in result and all(map(math.isfinite, numbers)):
        observed, low, high = numbers
        if type(observed) is int:
            return f"Observed {observed:,}, where {math.ceil(low):,} to {math.floor(high):,} is usual."
        # Enough places to tell the ends of the range apart, and at least a sum's cents.
        places = min(max(2, 2 - round(math.log10(abs(high - low) or 1))), 12)
        return f"Observed {observed:,.{places}f}, where {low:,.{places}f} to {high:,.{places}f} is usual."
    return None


def _in_words(observed: Any) -> str:
    if isinstance(observed, float):
        return f"{observed:,.10g}"
    if isinstance(observed, dict):
        return "; ".join(f"{key}: {_in_words(value)}" for key, value in observed.items())
    if isinstance(observed, list):
        return ", ".join(map(_in_words, observed[:20])) + (", ..." if len(observed) > 20 else "") or "nothing"
    return f"{observed:,}" if type(observed) in (int, Decimal) else str(observed)


def jsonable(value: Any, *, finite: bool = True) -> Any:
    """Plain JSON values. If `finite`, NaN becomes null and an infinity text, which every JSON parser takes."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            if not finite or math.isfinite(value):
                return float(value)
            return None if value != value else "Infinity" if value > 0 else "-Infinity"
        case Mapping():
            return {str(key): jsonable(member, finite=finite) for key, member in value.items()}
        case list() | tuple() | set() | frozenset() | range():
            return [jsonable(member, finite=finite) for member in value]
        case Decimal():
            return jsonable(float(value), finite=finite)
        case date() | time():
            return value.isoformat() if value == value else None  # pandas' NaT is a datetime
    return jsonable(value.tolist(), finite=finite) if hasattr(value, "tolist") else str(value)
