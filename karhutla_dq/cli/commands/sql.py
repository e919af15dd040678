import sys

import click

from karhutla_dq.cli.options import as_option, format_option
from karhutla_dq.cli.projects import project_option, working_project


@click.command("sql")
@project_option
@click.argument("query")
@as_option("reporter", "The user whose grants and masks apply.")
@format_option("table", "csv", "json")
def command(query: str, user: str, style: str) -> None:
    """Run QUERY in the warehouse and print its rows. A QUERY of - is read from standard input.

    \b
    Examples:
      karhutla-dq sql 'SELECT status, count(*) FROM orders GROUP BY ALL'
      karhutla-dq sql --format csv 'FROM orders' > orders.csv
      karhutla-dq sql --as loader - < repair.sql
    """
    from karhutla_dq.cli.output.rows import PRINTERS
    from karhutla_dq.client.connection import connect

    if query == "-":
        try:
            query = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise click.UsageError("The query on standard input is not UTF-8 text.") from None
    with connect(working_project(may_be_new=True), user) as connection:
        PRINTERS[style](connection.query(query))
