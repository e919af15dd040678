"""Prints what a run did: a line for each table and report, and under it whatever failed."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from karhutla_dq.cli.output.waivers import waiver_detail
from karhutla_dq.cli.output.words import INDENT, badge, counted, failure_lines, printable, report_label, tally
from karhutla_dq.client.route import warehouse_url
from karhutla_dq.errors import Refused
from karhutla_dq.orchestration.runs import AssetState, AssetSummary
from karhutla_dq.project.archive import local_folder
from karhutla_dq.project.project import Project


@contextmanager
def step_line() -> Iterator[Callable[[str], None]]:
    """Names the current step on a terminal, and leaves no trace."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", nl=False, err=True)

    show("Starting...")
    try:
        yield lambda step: show(f"Running {printable(step)}...")
    finally:
        show("")


def print_outcomes(outcomes: Sequence[AssetSummary], project: Project) -> None:
    for line in outcome_lines(outcomes, project):
        click.echo(line)
    totals = []
    for kind in dict.fromkeys(outcome.kind for outcome in outcomes):
        labels = Counter(_label(outcome) for outcome in outcomes if outcome.kind == kind)
        totals.append(f"{kind.capitalize()}s: {tally(labels)}.")
    click.echo("\n" + " ".join(totals))


def outcome_lines(outcomes: Sequence[AssetSummary], project: Project | None = None) -> Iterator[str]:
    """The lines for each table and report. With `project`, a signed report's line ends with its folder."""
    width = min(max(len(outcome.name) for outcome in outcomes), 60)
    for outcome in outcomes:
        label = _label(outcome)
        facts = ["" if outcome.rows is None else f"{counted(outcome.rows, 'row'):>12}{' ' * (outcome.rows == 1)}"]
        if outcome.checks:
            judged = [check.result for check in outcome.checks if not check.result.unjudged]
            facts.append(f"{sum(result.success for result in judged)} of {counted(len(judged), 'rule')} pass")
        elif outcome.kind == "table" and outcome.state is AssetState.DONE:
            facts.append("no suite")
        if outcome.kept:
            facts.append("unchanged")
        if outcome.location and project:
            facts.append(_whereabouts(project, outcome.location))
        if outcome.state is AssetState.SKIPPED:
            facts.append(outcome.blocked_by)
        heading = f"{outcome.name:{width}}  {'  '.join(filter(None, facts))}".rstrip()
        yield badge(label) + printable(heading)
        yield from _details(outcome)


def _details(outcome: AssetSummary) -> Iterator[str]:
    failed = [
        (check.result.blocks, f"{check.check_name}: {check.result.summary}", _shortened(check.description))
        for check in outcome.checks
        if not check.result.success and not check.waiver
    ]
    yield from failure_lines(failed, "`karhutla-dq dev` shows them all")
    found = {each.waiver_id: check.result.summary for check in outcome.checks if (each := check.waiver)}
    yield from (line for each in outcome.waivers for line in waiver_detail(each, found.get(each.waiver_id, each.found)))
    for check in outcome.checks:
        if check.result.unjudged:
            yield INDENT + printable(f"{check.check_name}: {check.result.summary}")
    messages = (each.reason if isinstance(each, Refused) and each.is_verdict else str(each) for each in outcome.errors)
    for message in dict.fromkeys(messages):
        yield from (f"{INDENT}{printable(line)}" for line in message.splitlines() if line.strip())


def _shortened(description: str) -> str:
    return textwrap.shorten(description, 160, placeholder=" ...")


def _label(outcome: AssetSummary) -> str:
    if outcome.state is not AssetState.DONE:
        refused = "REFUSED" if outcome.kind == "report" else "FAILED"
        return {AssetState.FAILED: refused, AssetState.ERROR: "ERROR", AssetState.SKIPPED: "blocked"}[outcome.state]
    if outcome.kind == "report":
        return report_label(outcome.report_state)
    if outcome.waivers:
        return "waived"
    if any(check.result.blocks for check in outcome.checks):
        return "flawed"  # and no step failed, since its quarantine takes those rows
    return "passed" if outcome.checks else "kept" if outcome.kept else "loaded"


def _whereabouts(project: Project, location: str) -> str:
    folder = None if warehouse_url(project) else local_folder(project, location)
    if folder is None:
        return f"in the archive at {location}"
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)
