from pathlib import Path

import click

from karhutla_dq.cli.options import as_option
from karhutla_dq.cli.projects import project_option, project_with_warehouse


@click.command("backup")
@project_option
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@as_option("reporter", "The user whom the audit trail names.")
def command(folder: Path, user: str) -> None:
    """Back up the warehouse, while it runs.

    It copies the tables, the archive and the keys into a new folder DIR.

    \b
    Examples:
      karhutla-dq backup ../backups/monday
    """
    from karhutla_dq.client.connection import connect
    from karhutla_dq.warehouse.server.backup import request

    project = project_with_warehouse()
    with request(project, folder) as body, connect(project, user) as connection:
        connection.call(body)
    click.echo(f"Backed up to {folder}. It holds unmasked rows and the signing key: guard it as you do the warehouse.")
