"""Prints what a run did: a line for each table and report, and under it whatever failed."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from karhutla_dq.cli.output.words import INDENT, badge, counted, failure_lines, printable, tally
from karhutla_dq.client.route import warehouse_url
from karhutla_dq.orchestration.runs import Outcome, State
from karhutla_dq.project.archive import local_folder
from karhutla_dq.project.project import Project


@contextmanager
def step_line() -> Iterator[Callable[[str], None]]:
    """Names the current step on a terminal, and leaves no trace."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", nl=False, err=True)

    show("Starting Dagster...")
    try:
        yield lambda step: show(f"Running {printable(step)}...")
    finally:
        show("")


def print_outcomes(outcomes: Sequence[Outcome], project: Project) -> None:
    for line in outcome_lines(outcomes, project):
        click.echo(line)
    totals = []
    for kind in dict.fromkeys(outcome.kind for outcome in outcomes):
        labels = Counter(_label(outcome) for outcome in outcomes if outcome.kind == kind)
        totals.append(f"{kind.capitalize()}s: {tally(labels)}.")
    click.echo("\n" + " ".join(totals))


def outcome_lines(outcomes: Sequence[Outcome], project: Project | None = None) -> Iterator[str]:
    """With `project`, a signed report's line ends with its folder."""
    width = min(max(len(outcome.name) for outcome in outcomes), 60)
    for outcome in outcomes:
        label = _label(outcome)
        facts = ["" if outcome.rows is None else f"{counted(outcome.rows, 'row'):>12}{' ' * (outcome.rows == 1)}"]
        if outcome.checks:
            facts.append(
                f"{sum(check.passed for check in outcome.checks)} of {counted(len(outcome.checks), 'rule')} pass"
            )
        elif outcome.kind == "table" and outcome.state is State.DONE:
            facts.append("no suite")
        if outcome.location and project:
            facts.append(_whereabouts(project, outcome.location))
        if outcome.state is State.SKIPPED:
            facts.append(outcome.message)
        heading = f"{outcome.name:{width}}  {'  '.join(filter(None, facts))}".rstrip()
        yield badge(label) + printable(heading)
        yield from _details(outcome)


def _details(outcome: Outcome) -> Iterator[str]:
    failed = [
        (check.critical, f"{check.name}: {check.summary}", textwrap.shorten(check.demand, 160, placeholder=" ..."))
        for check in outcome.checks
        if not check.passed
    ]
    yield from failure_lines(failed, "`karhutla-dq dev` shows them all")
    if outcome.state is not State.SKIPPED:
        yield from (f"{INDENT}{printable(line)}" for line in outcome.message.splitlines() if line.strip())


def _label(outcome: Outcome) -> str:
    if outcome.state is not State.DONE:
        refused = "REFUSED" if outcome.kind == "report" else "FAILED"
        return {State.FAILED: refused, State.ERROR: "ERROR", State.SKIPPED: "blocked"}[outcome.state]
    if outcome.kind == "report":
        return "signed"
    if any(check.critical and not check.passed for check in outcome.checks):
        return "flawed"  # and no step failed, since its quarantine takes those rows
    return "loaded" if not outcome.checks else "passed"


def _whereabouts(project: Project, location: str) -> str:
    folder = None if warehouse_url(project) else local_folder(project, location)
    if folder is None:
        return f"in the archive at {location}"
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)
