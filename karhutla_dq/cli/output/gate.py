"""The gate's answer, for a person at a terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from click import style

from karhutla_dq.cli.output.words import printable

if TYPE_CHECKING:
    from karhutla_dq.protocol.gate import GateProblem


def answer_lines(report: str, problems: "Sequence[GateProblem]", enabled: bool) -> Iterator[str]:
    name = printable(report)
    if problems:
        yield f"The gate is {style('closed', fg='red', bold=True)} for {name}:"
        for problem in problems:
            yield f"  {printable(problem.table)}: {style(problem.reason, bold=True)}: {printable(problem.message)}"
    elif enabled:
        yield f"The gate is {style('open', fg='green', bold=True)} for {name}."
    else:
        yield f"The gate is open for {name}, because it is turned off (dq_max_age is 0). Nothing was checked."
