"""The command `report diff`."""

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, format_option, limit_option
from karhutla_dq.cli.output.words import printable
from karhutla_dq.cli.projects import project_option, working_project


@click.command()
@project_option
@click.argument("name")
@click.argument("old_id")
@click.argument("new_id")
@limit_option(100, "The most changed rows to list.")
@as_option("reporter")
@format_option("text", "json")
def diff(name: str, old_id: str, new_id: str, limit: int, user: str, style: str) -> None:
    """Show what changed between two runs of a report, and why. Exits with 1 if the figures differ.

    \b
    Examples:
      karhutla-dq report diff exposure OLD_ID NEW_ID
    """
    from karhutla_dq.cli.output.report_diff import diff_lines
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import diff_reports

    with connect(working_project(), user) as connection:
        found = diff_reports(connection, name, old_id, new_id, limit)
    click.echo(found.model_dump_json(indent=2) if style == "json" else "\n".join(map(printable, diff_lines(found))))
    conclude(not found.figures_differ)
