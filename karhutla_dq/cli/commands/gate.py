import json

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, format_option
from karhutla_dq.cli.output.words import printable
from karhutla_dq.cli.projects import project_option, working_project


@click.command("gate")
@project_option
@click.argument("report")
@as_option("reporter", "The user who would issue it.")
@format_option("text", "json")
def command(report: str, user: str, style: str) -> None:
    """Say whether REPORT may be issued now. If not, it gives every reason. Exits with 1 when the gate is closed.

    \b
    Examples:
      karhutla-dq gate overview
      karhutla-dq gate overview --format json
    """
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import gate

    with connect(working_project(), user) as connection:
        answer = gate(connection, report)
    if style == "json":
        click.echo(json.dumps(answer.model_dump(), indent=2))
    elif not answer.enabled:
        click.echo(f"The gate is open for {report}, because it is turned off (dq_max_age is 0). Nothing was checked.")
    elif answer.open:
        click.echo(f"The gate is {click.style('open', fg='green', bold=True)} for {report}.")
    else:
        click.echo(f"The gate is {click.style('closed', fg='red', bold=True)} for {report}:")
        for problem in answer.problems:
            click.echo(
                f"  {printable(problem.table)}: {click.style(problem.reason, bold=True)}: {printable(problem.message)}"
            )
    conclude(answer.open)
