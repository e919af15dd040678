"""Prints a checkpoint's results as they come: a line for each suite on each table or slice, and for each report."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import click

from karhutla_dq.cli.output.words import INDENT, MOST_FAILURES, badge, counted, failure_lines, printable, say, tally
from karhutla_dq.client.checkpoints import StepResult, Verdict
from karhutla_dq.errors import Refused, Status
from karhutla_dq.rules.results import summarize


class CheckpointPrinter:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._counts: Counter[str] = Counter()
        self._failed_batches: dict[str, None] = {}
        self._reports: set[str] = set()

    @property
    def errors(self) -> int:
        return self._counts["ERROR"]

    @property
    def failures(self) -> int:
        return self._counts["FAILED"] + self._counts["REFUSED"]

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            say(note)

    def show(self, outcome: StepResult | tuple[str, Any]) -> None:
        if isinstance(outcome, StepResult):
            self._validation(outcome)
            return
        name, report = outcome
        self._reports.add(name)
        if isinstance(report, Exception):
            refused = isinstance(report, Refused) and report.status is Status.FAILED_PRECONDITION
            self._line("REFUSED" if refused else "ERROR", name, {"report": name}, str(report))
        else:
            self._line("signed", f"{name}  {report.location}", {"report": name, **asdict(report)})

    def finish(self, reports: Sequence[str]) -> None:
        for name in reports:
            if name not in self._reports:
                self._line("blocked", name, {"report": name})
        if not self._as_json:
            failed = list(self._failed_batches)
            more = f" and {len(failed) - 20:,} more" if len(failed) > 20 else ""
            click.echo(f"\n{tally(self._counts)}." + (f" Failed: {', '.join(failed[:20])}{more}." if failed else ""))

    def _validation(self, result: StepResult) -> None:
        table, several = str(result.step.table), len({verdict.suite for verdict in result.verdicts}) > 1
        # A warning that every day repeats would bury the days that failed.
        warn = len(result.verdicts) <= MOST_FAILURES
        for verdict in result.verdicts:
            if verdict.batch and not verdict.passed:
                self._failed_batches[verdict.batch] = None
            subject = "  ".join(filter(None, [table, verdict.suite if several else None, verdict.batch]))
            facts = {name: value for name, value in vars(verdict).items() if name != "results"}
            facts = {"table": table, **facts, "failed": verdict.failed}
            survived = "flawed" if any(entry.get("set_aside") for entry in verdict.failed) else "passed"
            self._line(survived if verdict.passed else "FAILED", f"{subject}  {_figures(verdict)}", facts)
            if not self._as_json:
                _details(verdict, warnings=warn)
        for problem in result.problems:
            self._line("ERROR", table, {"table": table}, problem)
        self.notes(result.notes)

    def _line(self, label: str, words: str, facts: dict[str, Any], message: str = "") -> None:
        self._counts[label] += 1
        if self._as_json:
            click.echo(json.dumps({"status": label.lower(), **facts} | ({"message": message} if message else {})))
            return
        click.echo(badge(label) + printable(words))
        for line in message.splitlines():
            click.echo(f"{INDENT}{printable(line)}")


def _figures(verdict: Verdict) -> str:
    warnings = sum(entry["severity"] == "warning" for entry in verdict.failed)
    passing = f"{verdict.evaluated - len(verdict.failed)} of {counted(verdict.evaluated, 'rule')} pass"
    return f"{counted(verdict.rows, 'row'):>12}  {passing}" + (f", {counted(warnings, 'warning')}" if warnings else "")


def _details(verdict: Verdict, *, warnings: bool) -> None:
    failed = [
        (critical, f"{entry['name']}: {summarize(False, entry['result'], entry['error'])}", "")
        for entry in verdict.failed
        if (critical := entry["severity"] == "critical") or warnings
    ]
    for line in failure_lines(failed, "--format json has them all"):
        click.echo(line)
