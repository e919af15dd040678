from pathlib import Path

import click

from karhutla_dq.cli.main import current_project, project_option
from karhutla_dq.errors import ConfigError


@click.command("backup")
@project_option
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--as", "user", default="reporter", show_default=True, help="The user whom the audit trail names.")
def command(folder: Path, user: str) -> None:
    """Copy the tables, the archive and the keys into a new folder DIR, while the warehouse runs."""
    from karhutla_dq.client.connection import connect
    from karhutla_dq.warehouse.record.backup import request

    project = current_project()
    if not project.state.is_dir():
        raise ConfigError(f"There is no warehouse in {project.root}. Run this on its machine, in its project.")
    with request(project, folder) as body, connect(project, user) as connection:
        connection.action("dq_backup", body)
    click.echo(f"Backed up to {folder}. It holds unmasked rows and the signing key: guard it as you do the warehouse.")
