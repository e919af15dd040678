"""The gate's answer, for a person at a terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from click import style

from karhutla_dq.cli.output.waivers import waived_lines
from karhutla_dq.cli.output.words import counted, printable

if TYPE_CHECKING:
    from karhutla_dq.protocol.gate import GateProblem, Rehearsal
    from karhutla_dq.protocol.waivers import Waiver


def answer_lines(
    report: str, problems: "Sequence[GateProblem]", enabled: bool, waivers: "Sequence[Waiver]" = ()
) -> Iterator[str]:
    name = printable(report)
    if problems:
        yield f"The gate is {style('closed', fg='red', bold=True)} for {name}:"
        for problem in problems:
            yield f"  {printable(problem.table)}: {style(problem.reason, bold=True)}: {printable(problem.message)}"
    elif waivers:
        under = counted(len(waivers), "waiver")
        yield f"The gate is {style('open', fg='yellow', bold=True)} for {name}, under {under}:"
    elif enabled:
        yield f"The gate is {style('open', fg='green', bold=True)} for {name}."
    else:
        yield f"The gate is open for {name}, because it is turned off (dq_max_age is 0). Nothing was checked."
    yield from waived_lines(waivers)


def rehearsal_lines(rehearsal: "Rehearsal") -> Iterator[str]:
    """What else stands in the way of a report whose gate is open. Nothing, if nothing does."""
    if rehearsal.obstacles:
        yield f"But it {style('cannot be issued', fg='red', bold=True)}:"
        yield from (f"  {printable(f'{each.cause}. {each.next_step}')}" for each in rehearsal.obstacles)
    elif rehearsal.missing_parameters:
        yield f"It needs {', '.join(rehearsal.missing_parameters)}: `{printable(rehearsal.command)}`"
    elif rehearsal.untried:
        yield f"{printable(rehearsal.untried)}."
