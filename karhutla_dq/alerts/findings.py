"""What one run looked at, and what failed there. All of it comes from names and sanitized results."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from karhutla_dq.client.checkpoints import StepResult
from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.alerts import Finding
from karhutla_dq.rules.results import summarize

Scope = tuple[str, ...]


@dataclass
class Run:
    run_id: str | None
    """Dagster's, if it ran there."""
    checkpoint: str | None
    ended: float = field(default_factory=time.time)
    tables: set[TableName] = field(default_factory=set)
    examined: dict[Scope, list[Finding]] = field(default_factory=dict)
    """A failure that is no longer listed in its scope has ended. A scope that is left out says nothing."""

    @classmethod
    def of_batches(cls, checkpoint: str, results: Iterable[StepResult]) -> Self:
        run = cls(None, checkpoint)
        for result in results:
            for verdict in result.verdicts:
                run.rules(result.step.table, verdict.suite, verdict.batch, verdict.failed)
            if result.problems:  # They may quote a row.
                run.step("validation", result.step.table, "It could not run. The command printed why.")
        return run

    def step(self, subject: str, table: TableName | None = None, problem: str | None = None) -> None:
        findings = self._scope("step", table, subject)
        if problem and not findings:
            findings.append(Finding(table_name=table, subject=subject, summary=problem))

    def days(self, table: TableName, problems: Mapping[str, str | None]) -> None:
        """The days whose files it tried to load. One day's arrival says nothing of another's."""
        for day, problem in problems.items():
            failed = [Finding(table_name=table, subject="load", batch=day, summary=problem)] if problem else []
            self._scope("day", table, day)[:] = failed

    def rules(self, table: TableName, name: str, batch: str | None, failed: Iterable[Mapping[str, Any]]) -> None:
        """`name` is one check's, or with a `batch` a suite's. `failed` are sanitized results."""
        self.step("validation", table)
        self._scope("rules", table, name, batch or "")[:] = [_finding(table, batch, entry) for entry in failed]

    def _scope(self, kind: str, table: TableName | None, *names: str) -> list[Finding]:
        self.tables |= {table} if table else set()
        return self.examined.setdefault((kind, fold(str(table or "")), *names), [])


def _finding(table: TableName, batch: str | None, entry: Mapping[str, Any]) -> Finding:
    said = entry.get("summary") or summarize(False, entry["result"], entry["error"])
    words = {"summary": "Failed.", "observed": said} if "observed_value" in entry["result"] else {"summary": said}
    return Finding(table_name=table, subject=entry["name"], batch=batch, severity=entry["severity"], **words)
