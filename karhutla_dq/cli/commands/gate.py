import json

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, format_option, report_parameters_option
from karhutla_dq.cli.output.gate import answer_lines, rehearsal_lines
from karhutla_dq.cli.projects import project_option, working_project


@click.command("gate")
@project_option
@click.argument("report")
@report_parameters_option
@as_option("reporter", "The user who would issue it.")
@format_option("text", "json")
def command(report: str, parameters: dict[str, str], user: str, style: str) -> None:
    """Say whether REPORT may be issued now. If not, it says why. Exits with 1 if it cannot.

    REPORT may also be one of dbt's exposures.

    \b
    Examples:
      karhutla-dq gate overview
      karhutla-dq gate monthly --param period=2024-01 --format json
    """
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import gate

    with connect(working_project(), user) as connection:
        answer = gate(connection, report, parameters, rehearse=True)
    if style == "json":
        click.echo(json.dumps(answer.model_dump(mode="json"), indent=2))
    else:
        click.echo("\n".join(answer_lines(report, answer.problems, answer.enabled, answer.waivers)))
        for line in rehearsal_lines(answer.rehearsal) if answer.rehearsal else ():
            click.echo(line)
    conclude(answer.open and not (answer.rehearsal and answer.rehearsal.obstacles))
