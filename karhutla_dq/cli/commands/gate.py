import json
from dataclasses import asdict

import click

from karhutla_dq.cli.main import Exit, current_project, project_option
from karhutla_dq.cli.output.printable import printable


@click.command("gate")
@project_option
@click.argument("report")
@click.option("--as", "user", default="reporter", show_default=True, help="The user who would issue it.")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(report: str, user: str, style: str) -> None:
    """Say whether REPORT may be issued now, and if not, every reason. Exits with 1 when the gate is closed."""
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import gate

    with connect(current_project(), user) as connection:
        answer = gate(connection, report)
    if style == "json":
        click.echo(json.dumps(asdict(answer), indent=2))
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
    click.get_current_context().exit(Exit.PASSED if answer.open else Exit.FAILED)
