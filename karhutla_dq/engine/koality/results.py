"""A rule's result in Koality's terms: a row of its result columns, and a message if it failed."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Literal

from karhutla_dq.formats.koality.check import EmptySelection, NoBaseline
from karhutla_dq.formats.koality.config import Entry
from karhutla_dq.rules.results import RuleResult

Status = Literal["SUCCESS", "FAIL", "MONITOR_ONLY", "ERROR"]


@dataclass(frozen=True)
class CheckResult:
    entry: Entry
    day: date
    metric: str
    table: str
    identifier: str
    status: Status
    value: float | date | None = None
    limits: tuple[float | date, float | date] | None = None
    """None if there was no data or no table to measure."""
    cause: str = ""

    @property
    def failed(self) -> bool:
        return self.status in ("FAIL", "ERROR")

    @property
    def blocks(self) -> bool:
        return self.failed and not self.entry.reporting.monitor_only

    def columns(self) -> dict[str, Any]:
        lower, upper = self.limits or (None, None)
        return {
            "DATE": self.day,
            "METRIC_NAME": self.metric,
            "TABLE": self.table,
            self.entry.identifier_column: self.identifier,
            "COLUMN": self.entry.check.check_column if self.limits else None,
            "VALUE": self.value,
            "LOWER_THRESHOLD": lower,
            "UPPER_THRESHOLD": upper,
            "RESULT": self.status,
        }

    @property
    def message(self) -> str:
        """The failure, worded as in Koality's log, since users' alerts may match on it."""
        notes = self.entry.reporting
        if self.metric == "data_exists":
            return f"No data in {self.table} on {self.day} for: {self.identifier}"
        if self.limits is None:
            return f"No table {self.table} for: {self.identifier}. {self.cause}"
        if self.status == "ERROR":
            return f"{self.identifier}: Metric {self.metric} query errored with {self.cause}"
        when = f"{self.day} ({notes.date_info})" if notes.date_info else self.day
        shown = "NULL" if self.value is None else self.value
        if isinstance(self.value, float) and float(f"{self.value:.4f}") not in self.limits:
            shown = f"{self.value:.4f}"
        why = f"No verdict: {self.cause}" if self.cause else f"Value {shown} is not between {self._between}"
        failure = f"{self.identifier}: Metric {self.metric} failed on {when} for {self.table}. {why}."
        return f"{failure} {notes.extra_info}" if notes.extra_info else failure

    @property
    def _between(self) -> str:
        return " and ".join(map(str, self.limits or ()))


def without_table(entry: Entry, day: date, table: str, cause: str) -> CheckResult:
    return CheckResult(entry, day, "table_exists", table, entry.identifier, "FAIL", cause=cause)


def of_rule(entry: Entry, day: date, found: RuleResult) -> CheckResult:
    check, error = entry.check, found.error
    if isinstance(error, EmptySelection):
        empty = entry.tables[error.side == "right"]
        return CheckResult(entry, day, "data_exists", empty, entry.identifier, "FAIL")
    status: Status = "SUCCESS" if found.success else "FAIL"
    if error and not isinstance(error, NoBaseline):
        status = "ERROR"
    elif entry.reporting.monitor_only:
        status = "MONITOR_ONLY"
    thresholds = [-math.inf if check.min_value is None else check.min_value]
    thresholds += [math.inf if check.max_value is None else check.max_value]
    lower, upper = map(_as_float, found.result.get("details", {}).get("fences", thresholds))
    value = _as_float(error.observed if isinstance(error, NoBaseline) else found.result.get("observed_value"))
    if check.rounded and value is not None:
        # Halves go away from zero, as in SQL. A value that rounding would carry over a threshold is shown whole.
        rounded = math.copysign(math.floor(abs(value) * 1000 + 0.5), value) / 1000 or 0.0
        value = rounded if (lower <= rounded <= upper) == found.success else value
    table, cause = "_JOIN_".join(entry.tables), error.message if error else ""
    return CheckResult(entry, day, check.metric_name, table, entry.identifier, status, value, (lower, upper), cause)


def collapsed(results: Iterable[CheckResult]) -> list[CheckResult]:
    """Merges the results that found no data, or no table, into one for each table and day."""
    measured, absent = [], defaultdict(list)
    for each in results:
        if each.limits:
            measured.append(each)
        else:
            absent[each.day, each.metric, each.table, each.entry.identifier_column].append(each)
    merged = [
        replace(alike[0], identifier=", ".join(sorted({e.identifier for e in alike}))) for alike in absent.values()
    ]
    return merged + measured


def _as_float(value: Any) -> Any:
    return float(value) if isinstance(value, int) else value
