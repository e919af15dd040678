from pathlib import Path

import click

from karhutla_dq.cli.projects import current_project, project_option


@click.command("restore")
@project_option
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Restore the backup in DIR. The project must have no warehouse yet: it replaces nothing.

    \b
    Examples:
      karhutla-dq restore ../backups/monday --project quality
    """
    from karhutla_dq.warehouse.server.backup import restore

    taken_at = restore(current_project(), folder)
    click.echo(
        f"Restored the backup of {taken_at[:19].replace('T', ' ')} UTC. Tokens are not restored: issue new ones."
    )
