"""What one run looked at, and what failed there. All of it comes from names, public messages and sanitized results."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from karhutla_dq.client.checkpoints import CheckpointOutcome, ReportFailed, ReportIssued, StepOutcome, SuiteVerdict
from karhutla_dq.config_files import Table
from karhutla_dq.errors import public_message
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.check_names import named_rules
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.alerts import Finding
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.quarantine import parts_of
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
    def waived(cls, waiver: Waiver) -> Self:
        """A waived day, or a waived edit in place of the load that would undo it."""
        day, summary = waiver.what if waiver.kind == "day" else None, f"{waiver.found} {waiver.summary}"
        finding = Finding(state="waived", table_name=waiver.table, subject="load", batch=day, summary=summary)
        return cls(kind="day" if day else "step", table=waiver.table, names=(day or "load",), findings=(finding,))

    @classmethod
    def rules(cls, table: TableName, name: str, verdict: SuiteVerdict, results: Iterable[SanitizedResult]) -> Self:
        """The result of the asset check called `name`, or on a batch the results of the suite called so."""
        findings = tuple(_finding(table, verdict, each) for each in results if not each.success)
        return cls(kind="rules", table=table, names=(name, verdict.batch or ""), findings=findings)


def examined_slices(outcome: StepOutcome, problem: str) -> Iterator[Examined]:
    """What a validation of slices looked at. `problem` says why some of it could not run."""
    yield Examined.step("validation", outcome.step.table, problem)
    for verdict in outcome.verdicts:
        yield Examined.rules(outcome.step.table, verdict.suite, verdict, verdict.results)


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
    link: str | None = None
    """Its page, if it ran outside Dagster and has one."""

    @classmethod
    def of_checkpoint(cls, project: Project, name: str, outcomes: Iterable[CheckpointOutcome]) -> Self:
        """A checkpoint's run outside Dagster. Its scopes are Dagster's, so a channel hears of a failure once."""
        run = cls(None, name)
        for outcome in outcomes:
            match outcome:
                case StepOutcome(step, verdicts, errors) if step.batches or not verdicts:
                    run.add(*examined_slices(outcome, "\n".join(map(public_message, errors))))
                case StepOutcome(step, verdicts, errors):
                    run.add(Examined.step("validation", step.table, "\n".join(map(public_message, errors))))
                    named = named_rules(project.suites.of(step.table)).rules
                    checks = {(suite, rule.name): check for check, (suite, rule) in named.items()}
                    for verdict in verdicts:
                        for result in verdict.results:
                            check = checks.get((verdict.suite, result.name), result.name)
                            run.add(Examined.rules(step.table, check, verdict, [result]))
                case ReportIssued():
                    run.add(Examined.step(f"report {outcome.name}"))
                case ReportFailed():
                    run.add(Examined.step(f"report {outcome.name}", None, public_message(outcome.error)))
        return run

    def to_json(self) -> str:
        examined = [
            (scope, [each.model_dump(mode="json") for each in findings]) for scope, findings in self.examined.items()
        ]
        return json.dumps(vars(self) | {"tables": list(map(str, self.tables)), "examined": examined})

    @classmethod
    def from_json(cls, text: str) -> Self:
        saved = json.loads(text)
        examined = {tuple(scope): list(map(Finding.model_validate, findings)) for scope, findings in saved["examined"]}
        return cls(**saved | {"tables": set(map(TableName.parse, saved["tables"])), "examined": examined})

    def add(self, *examined: Examined) -> None:
        """A later look replaces an earlier one, except that a step keeps the first reason why it could not run."""
        for each in examined:
            self.tables |= {each.table} if each.table else set()
            scope = (each.kind, fold(str(each.table or "")), *each.names)
            if each.kind != "step" or not self.examined.get(scope):
                self.examined[scope] = list(each.findings)


def lapsing(waiver: Waiver) -> Finding:
    what = f"The waiver of {waiver.subject} lapses at the end of {waiver.until}, and the gate then closes."
    return Finding(state="lapsing", table_name=waiver.table, subject=waiver.what, summary=f"{what} {waiver.summary}")


def _finding(table: TableName, verdict: SuiteVerdict, result: SanitizedResult) -> Finding:
    words, severity = result.summary, result.severity
    counts_rows = result.type == "unexpected_rows_expectation" or "unexpected_count" in result.result
    if result.name in verdict.set_aside:
        words, severity = f"{words} Set aside in {parts_of(table).quarantine}.", "warning"
    elif not result.error and (result.type == "quarantine_rate" or not counts_rows) and result.name in verdict.expected:
        words = f"{words} Expected: {verdict.expected[result.name]}"
    summary, observed = ("Failed.", words) if "observed_value" in result.result else (words, None)
    if waiver := verdict.waivers.get(result.name):
        summary, observed = f"{summary} {waiver.summary}", observed and f"{result.summary} {waiver.summary}"
    return Finding(
        state="waived" if waiver else "failed",
        table_name=table,
        subject=result.name,
        batch=verdict.batch,
        severity=severity,
        summary=summary,
        observed=observed,
    )
