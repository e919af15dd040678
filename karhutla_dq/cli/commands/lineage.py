import json

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, format_option, report_parameters_option
from karhutla_dq.cli.projects import project_option, working_project


@click.command("lineage")
@project_option
@click.argument("report")
@report_parameters_option
@as_option("reporter", "The user who would issue it.")
@format_option("text", "json")
def command(report: str, parameters: dict[str, str], user: str, style: str) -> None:
    """Show the tables behind REPORT, back to their files. Exits with 1 when the gate is closed.

    \b
    Examples:
      karhutla-dq lineage overview
      karhutla-dq lineage monthly --param period=2024-01 --format json
    """
    from karhutla_dq.cli.output.chain import chain_lines
    from karhutla_dq.cli.output.gate import answer_lines
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import lineage
    from karhutla_dq.protocol.lineage import waivers_on

    with connect(working_project(), user) as connection:
        found = lineage(connection, report, parameters)
    if style == "json":
        click.echo(json.dumps({"open": not found.problems} | found.model_dump(mode="json"), indent=2))
    else:
        tree = chain_lines(report, found.chain, found.problems)
        click.echo(
            "\n".join([*tree, "", *answer_lines(report, found.problems, found.enabled, waivers_on(found.chain))])
        )
    conclude(not found.problems)
