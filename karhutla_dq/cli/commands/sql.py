import sys

import click

from karhutla_dq.cli.main import current_project, project_option


@click.command("sql")
@project_option
@click.argument("query")
@click.option("--as", "user", default="reporter", show_default=True, help="The user whose grants and masks apply.")
@click.option("--format", "style", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
def command(query: str, user: str, style: str) -> None:
    """Run QUERY in the warehouse and print its rows. A QUERY of - is read from standard input."""
    from karhutla_dq.cli.rows import PRINTERS
    from karhutla_dq.client.connection import connect

    if query == "-":
        try:
            query = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise click.UsageError("The query on standard input is not UTF-8 text.") from None
    with connect(current_project(), user) as connection:
        PRINTERS[style](connection.query(query))
