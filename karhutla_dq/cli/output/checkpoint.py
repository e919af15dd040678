"""Prints a checkpoint's outcomes as they come: a line for each suite on each table or slice, and for each report."""

import json
from collections import Counter
from typing import Any

import click

from karhutla_dq.cli.exit_status import Exit, status_of
from karhutla_dq.cli.output.waivers import waiver_detail
from karhutla_dq.cli.output.words import (
    INDENT,
    MOST_FAILURES,
    badge,
    counted,
    failure_lines,
    printable,
    report_label,
    say,
    tally,
)
from karhutla_dq.client.checkpoints import (
    CheckpointOutcome,
    Note,
    ReportBlocked,
    ReportFailed,
    ReportIssued,
    StepOutcome,
    SuiteVerdict,
)
from karhutla_dq.names import first_few


class CheckpointPrinter:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._counts: Counter[str] = Counter()
        self._failed_batches: dict[str, None] = {}

    def show(self, outcome: CheckpointOutcome) -> None:
        match outcome:
            case Note(text):
                say(text)
            case StepOutcome():
                self._step(outcome)
            case ReportIssued(name, report):
                self._line(
                    report_label(report.state), f"{name}  {report.location}", {"report": name, **report.model_dump()}
                )
            case ReportFailed(name, error):
                self._line(
                    "REFUSED" if status_of(error) is Exit.FAILED else "ERROR", name, {"report": name}, str(error)
                )
            case ReportBlocked(name):
                self._line("blocked", name, {"report": name})

    def show_totals(self) -> None:
        if not self._as_json:
            failed = list(self._failed_batches)
            click.echo(f"\n{tally(self._counts)}." + (f" Failed: {first_few(failed, 20)}." if failed else ""))

    def _step(self, outcome: StepOutcome) -> None:
        table, several = str(outcome.step.table), len({verdict.suite for verdict in outcome.verdicts}) > 1
        # A warning that every day repeats would bury the days that failed.
        warn = len(outcome.verdicts) <= MOST_FAILURES
        for verdict in outcome.verdicts:
            if verdict.batch and not verdict.passed:
                self._failed_batches[verdict.batch] = None
            subject = "  ".join(filter(None, [table, verdict.suite if several else None, verdict.batch]))
            facts = {"table": table, **verdict.to_json_dict()}
            facts["failed"] = [result for result in facts.pop("results") if not result["success"]]
            label = "waived" if verdict.waivers else "flawed" if verdict.has_rows_set_aside else "passed"
            label = label if verdict.passed else "FAILED"
            self._line(label, f"{subject}  {_figures(verdict)}", facts)
            if not self._as_json:
                _details(verdict, warnings=warn)
        for error in outcome.errors:
            self._line("ERROR", table, {"table": table}, str(error))

    def _line(self, label: str, words: str, facts: dict[str, Any], message: str = "") -> None:
        self._counts[label] += 1
        if self._as_json:
            click.echo(json.dumps({"status": label.lower(), **facts} | ({"message": message} if message else {})))
            return
        click.echo(badge(label) + printable(words))
        for line in message.splitlines():
            click.echo(f"{INDENT}{printable(line)}")


def _figures(verdict: SuiteVerdict) -> str:
    warnings = sum(result.severity == "warning" for result in verdict.failed)
    passing = f"{verdict.evaluated - len(verdict.failed)} of {counted(verdict.evaluated, 'rule')} pass"
    return f"{counted(verdict.rows, 'row'):>12}  {passing}" + (f", {counted(warnings, 'warning')}" if warnings else "")


def _details(verdict: SuiteVerdict, *, warnings: bool) -> None:
    failed = [
        (critical, f"{result.name}: {result.summary}", "")
        for result in verdict.failed
        if ((critical := result.severity == "critical") or warnings) and result.name not in verdict.waivers
    ]
    for line in failure_lines(failed, "--format json has them all"):
        click.echo(line)
    for result in verdict.failed:
        if waiver := verdict.waivers.get(result.name):
            click.echo("\n".join(waiver_detail(waiver, result.summary)))
