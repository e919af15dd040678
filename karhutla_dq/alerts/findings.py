"""What one run looked at, and what failed there. All of it comes from names, public messages and sanitized results."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from karhutla_dq.client.checkpoints import StepOutcome
from karhutla_dq.config_files import Table
from karhutla_dq.errors import public_message
from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.alerts import Finding
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.strict import Strict

Scope = tuple[str, ...]
"""Identifies one thing that runs look at. The outbox stores it, so its form must not change."""


class Examined(Strict):
    """One thing that a run looked at, and what failed there. With no findings, any earlier failure has ended."""

    kind: Literal["step", "day", "rules"]
    table: Table | None = None
    names: tuple[str, ...]
    findings: tuple[Finding, ...] = ()

    @classmethod
    def step(cls, subject: str, table: TableName | None = None, problem: str = "") -> Self:
        """A load, a validation, a report or a job, with the reason if it could not run."""
        findings = (Finding(table_name=table, subject=subject, summary=problem),) if problem else ()
        return cls(kind="step", table=table, names=(subject,), findings=findings)

    @classmethod
    def day(cls, table: TableName, day: str, problem: str) -> Self:
        """One day's file, with the reason if it was not loaded."""
        findings = (Finding(table_name=table, subject="load", batch=day, summary=problem),) if problem else ()
        return cls(kind="day", table=table, names=(day,), findings=findings)

    @classmethod
    def rules(cls, table: TableName, name: str, batch: str | None, results: Iterable[SanitizedResult]) -> Self:
        """The result of the asset check called `name`, or with a `batch` the results of the suite called so."""
        findings = tuple(_finding(table, batch, each) for each in results if not each.success)
        return cls(kind="rules", table=table, names=(name, batch or ""), findings=findings)


def examined_slices(outcome: StepOutcome, problem: str) -> Iterator[Examined]:
    """What a validation of slices looked at. `problem` says why some of it could not run."""
    yield Examined.step("validation", outcome.step.table, problem)
    for verdict in outcome.verdicts:
        yield Examined.rules(outcome.step.table, verdict.suite, verdict.batch, verdict.results)


@dataclass
class RunFindings:
    """All that one finished run looked at."""

    run_id: str | None
    """Dagster's, if it ran there."""
    checkpoint: str | None
    ended: float = field(default_factory=time.time)
    tables: set[TableName] = field(default_factory=set)
    examined: dict[Scope, list[Finding]] = field(default_factory=dict)
    """A failure that is no longer listed in its scope has ended. A scope that is left out says nothing."""

    @classmethod
    def of_batches(cls, checkpoint: str, outcomes: Iterable[StepOutcome]) -> Self:
        """A checkpoint's run on slices, outside Dagster."""
        run = cls(None, checkpoint)
        for outcome in outcomes:
            run.add(*examined_slices(outcome, "\n".join(map(public_message, outcome.errors))))
        return run

    def add(self, *examined: Examined) -> None:
        """A later look replaces an earlier one, except that a step keeps the first reason why it could not run."""
        for each in examined:
            self.tables |= {each.table} if each.table else set()
            scope = (each.kind, fold(str(each.table or "")), *each.names)
            if each.kind != "step" or not self.examined.get(scope):
                self.examined[scope] = list(each.findings)


def _finding(table: TableName, batch: str | None, result: SanitizedResult) -> Finding:
    summary, observed = ("Failed.", result.summary) if "observed_value" in result.result else (result.summary, None)
    return Finding(
        table_name=table, subject=result.name, batch=batch, severity=result.severity, summary=summary, observed=observed
    )
